// What lies between simulated hosts: a network that delays and cuts, and a store that forgets.
import { deliverAnswers } from '../../src/routing/answers.js';

/** One direction of a connection. What it carries is copied, and arrives in order or not at all. */
export class Pipe {
  queue = [];

  constructor(network, from, to) {
    Object.assign(this, { network, from, to });
  }

  send(deliver, value) {
    const text = JSON.stringify(value);
    this.queue.push(() => deliver(text && JSON.parse(text)));
    this.network.busy.add(this);
  }
}

export class Network {
  busy = new Set();
  /** Pairs of names that cannot reach each other. */
  cuts = new Set();

  reaches(a, b) {
    return !this.cuts.has(`${a} ${b}`) && !this.cuts.has(`${b} ${a}`);
  }

  /** An end is `{name, paused, silent}`. A silent one is a machine that has lost its power. */
  deliver(dice) {
    for (const pipe of [...this.busy]) {
      if (pipe.from.silent || pipe.to.dead) pipe.queue = [];
      if (pipe.to.paused || !this.reaches(pipe.from.name, pipe.to.name)) continue;
      while (pipe.queue.length > 0 && !pipe.to.dead && dice.chance(0.8)) {
        pipe.queue.shift()();
        deliverAnswers();
      }
      if (pipe.queue.length === 0) this.busy.delete(pipe);
    }
  }
}

/** Does what the store's script does. A test holds the two to the same answers. */
export class ModelStore {
  name = 'store';
  down = false;
  full = false;
  #epochs = 0;

  constructor(now) {
    this.now = now;
    this.empty();
  }

  empty() {
    this.data = { hosts: {}, ended: {}, turns: {}, ids: {} };
  }

  /** To a replica that had got as far as `data`. */
  failOver(data) {
    this.data = { ...structuredClone(data), epoch: undefined };
  }

  /** `link` is `{host, turn, epoch}`. */
  run(link, command, ...values) {
    if (command === 'renew') return this.#renew(link, ...values);
    const { data } = this;
    if (link.epoch !== data.epoch || link.turn !== data.turns[link.host] || !link.turn) return undefined;
    const take = (hash) => {
      data.ids[hash] = { host: link.host, epoch: data.epoch };
    };
    if (command === 'endLease') {
      const known = data.hosts[values[0].id];
      if (known?.beat === values[0].beat) data.ended[known.id] = true;
      return true;
    }
    if (command === 'forget') {
      const [gone] = values;
      if (!data.ended[gone]) return '0';
      for (const [hash, { host }] of Object.entries(data.ids)) if (host === gone) delete data.ids[hash];
      for (const table of [data.hosts, data.ended, data.turns]) delete table[gone];
      return '0';
    }
    if (command === 'list') return ['0', Object.keys(data.ids).filter((hash) => data.ids[hash].host === link.host)];
    if (command === 'sync') {
      const isTaken = (hash) => data.ids[hash]?.epoch === data.epoch && data.ids[hash].host !== link.host;
      for (const hash of values[0]) if (!isTaken(hash)) take(hash);
      const taken = values[0].filter(isTaken).map((hash) => [hash, data.ids[hash].host]);
      for (const hash of values[1]) if (data.ids[hash]?.host === link.host) delete data.ids[hash];
      return taken;
    }
    if (command === 'take') {
      const [hashes, from] = values;
      if (data.ended[link.host]) return undefined;
      const isLiving = from && data.hosts[from.id]?.life === from.life && !data.ended[from.id];
      if (isLiving && hashes.every((hash) => [undefined, from.id, link.host].includes(data.ids[hash]?.host)))
        for (const hash of hashes) take(hash);
      return hashes.every((hash) => data.ids[hash]?.host === link.host && data.ids[hash].epoch === data.epoch);
    }
    if (command === 'acquire' && (data.ids[values[0]]?.host ?? link.host) === link.host) {
      if (data.ended[link.host]) return undefined;
      if (!this.full || values[1] !== 'new' || data.ids[values[0]]) take(values[0]);
    }
    const host = data.ids[values[0]]?.host;
    return { host, ended: data.ended[host] === true };
  }

  #renew(link, own, remembered) {
    const { data } = this;
    if (!data.epoch) Object.assign(data, { epoch: `epoch ${++this.#epochs}`, since: this.now() });
    for (const { record, ended } of link.epoch === data.epoch ? [] : remembered) {
      const life = data.hosts[record.id]?.life ?? 0;
      if (life < record.life) this.#enrol(record);
      if (ended && life <= record.life) data.ended[record.id] = true;
    }
    const isCurrent = link.epoch === data.epoch && link.turn && link.turn === data.turns[link.host];
    if (!isCurrent) data.turns[link.host] = (data.turns[link.host] ?? 0) + 1;
    if (!data.ended[own.id] || own.life > data.hosts[own.id].life) this.#enrol(own);
    const hosts = Object.values(data.hosts).map((record) => ({ record, ended: data.ended[record.id] === true }));
    return {
      turn: data.turns[link.host],
      epoch: data.epoch,
      epochAgeMs: this.now() - data.since,
      hosts,
      isFull: this.full,
    };
  }

  #enrol(record) {
    this.data.hosts[record.id] = record;
    delete this.data.ended[record.id];
  }
}

const STORE_TIMEOUT_MS = 300;

/** A host's connection to the store. One that has timed out may still deliver its commands later. */
export class StoreClient {
  #link;
  #pending = [];

  constructor(network, store, end) {
    Object.assign(this, { network, store, end });
    this.#link = { host: end.name };
    this.#reconnect();
    for (const command of ['renew', 'endLease', 'lookUp', 'acquire', 'take', 'sync', 'list', 'forget']) {
      this[command] = (...values) => this.#send(command, values.slice(0, -1), values.at(-1));
    }
  }

  tick() {
    if (this.#pending.length > 0 && this.store.now() - this.#pending[0].atMs > STORE_TIMEOUT_MS) this.#reconnect();
  }

  #reconnect() {
    this.out = new Pipe(this.network, this.end, this.store);
    this.back = new Pipe(this.network, this.store, this.end);
    this.#link.turn = undefined;
    for (const { done } of this.#pending.splice(0)) done(undefined);
  }

  #send(command, values, done) {
    const { back, store } = this;
    if (this.end.dead) return;
    const known = command === 'renew' ? [values[0], values[1].map(({ record, ended }) => ({ record, ended }))] : values;
    this.#pending.push({ done, atMs: store.now() });
    const answer = (reply) => {
      if (this.back !== back) return;
      if (reply?.turn) Object.assign(this.#link, { turn: reply.turn, epoch: reply.epoch });
      this.#pending.shift().done(reply);
    };
    const arrive = ([link, sent]) => back.send(answer, store.down ? undefined : store.run(link, command, ...sent));
    this.out.send(arrive, [this.#link, known]);
  }
}
