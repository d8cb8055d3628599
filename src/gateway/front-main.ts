// The program of a front in a process of its own. It exits with its primary, as cluster workers do.

import { RemoteDesk } from '../sessions/remote-desk.js';
import { messageOf } from '../system/log.js';
import { Outbox } from '../system/outbox.js';
import { LocalFront } from './local-front.js';
import { createLogger } from './logger.js';
import { type Order, type ToFront, type ToPrimary, unpackConfig } from './messages.js';

const REPORT_MS = 1000;

const outbox = new Outbox<ToPrimary>((batch) => process.send?.(batch, () => {}));
const desk = new RemoteDesk((message) => outbox.post(message));
const log = createLogger('info', { write: (line) => outbox.post(['log', line]) });
const front = new LocalFront({
  desk,
  log,
  onTrouble: (kind, cause) => outbox.post(['trouble', kind, cause]),
  onCookieName: (name) => outbox.post(['cookie', name]),
  onUnread: (unread) => outbox.post(['unread', unread]),
  onCounts: (counts) => outbox.post(['counts', counts]),
});

function obey(order: Order): Promise<void> {
  if (order.order !== 'listen' && order.order !== 'configure') return front[order.order]();
  const config = unpackConfig(order.config);
  log.level = config.log.level;
  return order.order === 'listen' ? front.listen(config, order.address, order.news) : front.configure(config);
}

process.on('message', (batch: ToFront[]) => {
  for (const message of batch) {
    if (message[0] === 'news') front.tell(message[1]);
    else if (message[0] !== 'order') desk.receive(message);
    else {
      const done = (failure: string | null) => outbox.post(['done', message[1], failure]);
      obey(message[2]).then(
        () => done(null),
        (error) => done(messageOf(error)),
      );
    }
  }
});
// A terminal sends these to the whole group, and the primary decides the order of stopping.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
setInterval(() => void front.report(), REPORT_MS).unref();
outbox.post(['hello']);
