// What the primary and a front in another process say to each other.
import v8 from 'node:v8';
import type { Config } from '../config/config.js';
import type { FrontState, Report } from '../front/front.js';
import type { AnswerMessage, StepMessage } from '../routing/remote-router.js';
import type { ListenAddress } from '../sessions/worker.js';
import type { TroubleKind } from '../system/troubles.js';

export type ToPrimary =
  | StepMessage
  | [name: 'hello', hashOfCode: string]
  | ['trouble', TroubleKind, string]
  | ['report', Report]
  | ['log', string]
  | [name: 'done', order: number, failure: string | null];

export type Order =
  | { order: 'listen'; config: string; address: ListenAddress; state: FrontState }
  | { order: 'configure'; config: string }
  | { order: 'confirm' | 'report' | 'drain' | 'close' };

export type ToFront = AnswerMessage | ['state', FrontState] | ['order', number, Order];

/** JSON would turn a limit of Infinity into null. */
export function packConfig(config: Config): string {
  return v8.serialize(config).toString('base64');
}

export function unpackConfig(text: string): Config {
  return v8.deserialize(Buffer.from(text, 'base64'));
}
