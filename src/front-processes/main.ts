// The program of a front that has a process of its own. It exits when its primary does.

import { Socket } from 'node:net';
import { RemoteRouter } from '../routing/remote-router.js';
import { keepRequestsYoung } from '../system/heap.js';
import { CODE_VARIABLE, MIXED_RELEASES, RUNNING_CODE } from '../system/installed-code.js';
import { messageOf } from '../system/log.js';
import { createLogger } from '../system/logger.js';
import type { LongForm } from './batches.js';
import { openChannel, TO_FRONT, TO_PRIMARY } from './channel.js';
import { LocalFront } from './local-front.js';
import { type Order, type ToFront, type ToPrimary, unpackConfig } from './messages.js';

keepRequestsYoung();

const REPORT_MS = 1000;

/** Past this, the primary is stalled, and log lines and samples are dropped. Other messages are bounded by the connections. */
const MAX_UNSENT_BYTES = 8 * 1024 * 1024;

function serve(): void {
  const toPrimary = new Socket({ fd: TO_PRIMARY, readable: false });
  const fromPrimary = new Socket({ fd: TO_FRONT, writable: false });
  const outbox = openChannel<ToFront, ToPrimary>(fromPrimary, toPrimary, process.argv[2] as LongForm, receive);
  const hasRoom = () => toPrimary.writableLength < MAX_UNSENT_BYTES;
  const router = new RemoteRouter((message) => outbox.post(message));
  const log = createLogger('info', { write: (line) => hasRoom() && outbox.post(['log', line]) });
  const front = new LocalFront({
    isApart: true,
    router,
    log,
    onTrouble: (kind, cause) => outbox.post(['trouble', kind, cause]),
    onReport: (report) => (report[0] !== 'sample' || hasRoom()) && outbox.post(['report', report]),
  });
  // The reports are also how the primary knows that this process is not stuck.
  setInterval(() => void front.report(), REPORT_MS).unref();

  function carryOut(order: Order): Promise<void> {
    if (order.order === 'confirm') return Promise.resolve();
    if (order.order !== 'listen' && order.order !== 'configure') return front[order.order]();
    const config = unpackConfig(order.config);
    log.level = config.log.level;
    return order.order === 'listen' ? front.listen(config, order.address, order.state) : front.configure(config);
  }

  function receive(message: ToFront): void {
    if (message[0] === 'state') front.tell(message[1]);
    else if (message[0] !== 'order') router.receive(message);
    else {
      const done = (failure: string | null) => outbox.post(['done', message[1], failure]);
      carryOut(message[2]).then(
        () => done(null),
        (error) => done(messageOf(error)),
      );
    }
  }
}

/** The primary may be of another release, and every release reads Node's own channel. */
function tellAnyRelease(message: ToPrimary): void {
  process.send?.([message], () => {});
}

process.on('disconnect', () => process.exit());
// A terminal sends these to the whole group, and the primary decides the order of stopping.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
if (process.env[CODE_VARIABLE] === RUNNING_CODE) serve();
if (process.env[CODE_VARIABLE] !== undefined) tellAnyRelease(['hello', RUNNING_CODE]);
else {
  // The primary is of a release that does not compare code. It would replace a front that exits four times a second,
  // but it waits for one that never says hello, and sends it nothing.
  const log = createLogger('info', { write: (line) => tellAnyRelease(['log', line]) });
  log.error({}, `this front will not serve: ${MIXED_RELEASES}`);
}
