// What the gateway tells a bridge. A gateway that is upgraded in place starts the bridge of whichever release is on disk,
// so fields are only ever added here.
import { fileURLToPath } from 'node:url';

export const BRIDGE_PROGRAM = fileURLToPath(new URL('../gateway/bridge-main.js', import.meta.url));

/** Holds a `BridgeOrder` as JSON. A command line would show the server's secrets to every user of the machine. */
export const ORDER_VARIABLE = 'SESSION_GATEWAY_BRIDGE';

/** What the official SDKs pass on to a server. Some servers have a tool that prints their whole environment. */
const INHERITED = ['HOME', 'LOGNAME', 'PATH', 'SHELL', 'TERM', 'USER'];

export interface BridgeSettings {
  /** The longest message, in either direction. */
  readonly messageBytes: number;
  readonly initializeTimeoutMs: number;
  /** Whether the gateway times the head of each reply, which a keep-alive comment must then not bring forward. */
  readonly isHeadTimed: boolean;
  /** Whether the gateway sends a dead worker's calls again. An error from the bridge would count as their result. */
  readonly areCallsResent: boolean;
}

export interface ServerCommand {
  readonly program: string;
  readonly args: string[];
  readonly env: Record<string, string>;
}

export interface BridgeOrder extends BridgeSettings {
  readonly socket: string;
  readonly stopTimeoutMs: number;
  /** The shared worker never holds a session, and so keeps no server. */
  readonly isShared: boolean;
  readonly server: ServerCommand;
}

export function inheritedVariables(): Record<string, string> {
  return Object.fromEntries(
    INHERITED.flatMap((name) => (process.env[name] === undefined ? [] : [[name, process.env[name]]])),
  );
}
