// Recovery as a front sees it (front/recorder.ts). It turns requests into the plain data that a journal keeps.
import type { MatchedRequest } from '../../front/matched-request.js';
import type { Recorder, TryRecorder } from '../../front/recorder.js';
import type { AcceptedClientSide } from '../../proxy/exchange.js';
import { requestFields } from '../../proxy/fields.js';
import { NO_EXTENSIONS } from '../../proxy/message-socket.js';
import type { Translation } from '../../rules/translate.js';
import type { DeliveryMark, Recording, RecoveryOrders } from '../../sessions/recorded.js';
import { removeQuietly } from '../../system/files.js';
import { appendLine } from '../journal/files.js';
import { MessageRelay } from './message-relay.js';
import { JournalReplyRecorder } from './reply-recorder.js';

export class JournalRecorder implements Recorder {
  /** `isApart` says that the front has a process of its own, and so passes a reply on a while after it was recorded. */
  constructor(
    private readonly isApart: boolean,
    private readonly files = { append: appendLine, remove: removeQuietly },
  ) {}

  recordRequest(
    { match: { call }, view }: MatchedRequest,
    { request, client }: AcceptedClientSide,
  ): Recording | undefined {
    if (call.recording !== 'call' && call.recording !== 'messages') return call.recording;
    if (request.bodyBytes !== 0 && !view.body) return 'never';
    return {
      request: {
        method: request.method,
        target: request.target,
        fields: requestFields(request.fields, [], client),
        body: view.body?.toString('latin1') ?? '',
        isSafe: call.isSafe || undefined,
        hasMessages: call.recording === 'messages' || undefined,
      },
      marksDelivery: this.isApart,
    };
  }

  follow(
    { settings: { rules }, view }: MatchedRequest,
    orders: RecoveryOrders | undefined,
    translation?: Translation,
  ): TryRecorder | undefined {
    if (!orders?.isRecorded) return undefined;
    return {
      requestFields: view.head.websocket ? NO_EXTENSIONS : [],
      recordReply: (head, found) => new JournalReplyRecorder(rules, head, found, translation),
      onPassing: () => orders.deliveryMark && this.#markDelivery(orders.deliveryMark),
      relayMessages(client, fields, router, owner) {
        const sockets = client.takeSockets?.(fields);
        return sockets && new MessageRelay(sockets, router, rules.bodyBytes, owner);
      },
    };
  }

  #markDelivery({ path, line }: DeliveryMark): void {
    try {
      this.files.append(path, line);
    } catch {
      // Without the mark, the journal would say that the client never got this reply.
      this.files.remove(path);
    }
  }
}
