import type { FleetSettings } from '../config/fleet-settings.js';
import { answerField, handshake } from '../proxy/host-tunnel.js';
import { OWNER_HEADER, randomId } from '../sessions/ids.js';
import { formatAddress } from '../sessions/worker.js';
import { codeOf, type Log } from '../system/log.js';
import { GUEST, isProof, LINK_PATH, NONCE, PROOF, proofOf, TUNNEL_PATH, upgradeHead } from './handshake.js';
import type { Dial, DialFailure, ToHost } from './messages.js';
import { SocketWire } from './socket-wire.js';

const REFUSALS: Record<string, [DialFailure['kind'], string]> = {
  '101': ['denied', 'it does not have this fleet.secret'],
  '401': ['denied', 'it has another fleet.secret'],
  '410': ['unreachable', 'another host has taken its address'],
  '426': ['denied', 'its release speaks another version of the fleet protocol'],
};

function failureOf(answer: string | Error): [DialFailure['kind'], string] {
  if (typeof answer === 'string') {
    return (
      REFUSALS[answer.slice(9, 12)] ?? ['unreachable', 'what answers is not its fleet.listen, or differs in fleet.tls']
    );
  }
  const code = codeOf(answer) ?? '';
  if (code === 'ECONNREFUSED') return ['absent', 'its gateway is not running'];
  return [/CERT|SELF_SIGNED|UNABLE_TO_|ERR_SSL/.test(code) ? 'denied' : 'unreachable', answer.message.trim() || code];
}

/** The guest's side of `fleet.listen`. */
export function dialer({ secret, tls: own }: FleetSettings, guest: string, log: Log): Dial {
  const tls = own && { ca: own.ca };
  return ({ id, address }, opened, failed) => {
    const nonce = randomId();
    const request = (path: string, fields: string[]) => ({
      handshake: upgradeHead(`GET ${path} HTTP/1.1`, ['host', formatAddress(address), ...fields]),
      tls,
    });
    const credentials = [GUEST, guest, NONCE, nonce, PROOF, proofOf(secret, 'guest', guest, nonce)];
    const socket = handshake(address, request(`${LINK_PATH}/${id}`, credentials), (answer) => {
      if (typeof answer !== 'string' || !isProof(answerField(answer, PROOF), proofOf(secret, 'host', id, nonce))) {
        const [kind, why] = failureOf(answer);
        socket.destroy();
        failed({ kind, message: `cannot link to the host at ${formatAddress(address)}: ${why}` });
        return;
      }
      const pass = proofOf(secret, 'passage', id, nonce, answerField(answer, NONCE) ?? '');
      const wire = new SocketWire<ToHost>(socket);
      const addressOf = (worker: string) => ({
        ...address,
        tunnel: request(TUNNEL_PATH, [PROOF, pass, OWNER_HEADER, worker]),
      });
      wire.listen(opened(Object.assign(wire, { addressOf })), log);
    });
  };
}
