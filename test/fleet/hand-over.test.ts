import { expect, test } from 'vitest';
import { Directory } from '../../src/fleet/directory.js';
import { OutboundLink } from '../../src/fleet/outbound-link.js';
import { RegistryTransits } from '../../src/owners/transits.js';
import { SessionParcels } from '../../src/recovery/parcels.js';
import { hashId } from '../../src/sessions/ids.js';
import { plant } from '../support/faults.js';
import { ModelStore } from '../support/fleet-world.js';
import { FAULTS, HandOverSimulation, STEPS } from '../support/hand-over-simulator.js';
import { simulate } from '../support/simulator.js';

const run = { seeds: Number(process.env.FLEET_SEEDS ?? 56), steps: 250, World: HandOverSimulation };

test('one host serves a session, from all of its journal, whatever fails at whichever step of a hand-over', {
  timeout: 0,
}, async () => {
  const seen = await simulate(run);
  const aimed = FAULTS.flatMap((fault) => STEPS.map((step) => `${fault} at ${step}`));
  const outcomes = ['handed over', 'kept after a restart', 'hand_over_failed', 'two leave at once', 'saved'];
  expect([...aimed, ...outcomes].filter((kind) => !seen.has(kind))).toEqual([]);
});

test("a browser's new session follows the earlier one, through a host that remembers where that was", async () => {
  class Browser extends HandOverSimulation {
    async play() {
      this.isQuiet = true;
      const pass = async () => {
        for (let left = 50; left > 0; left--) await this.run();
      };
      const ownerFile = ({ disk }) => disk.files.get(hashId('browser'));
      const workerOfNewTab = async ({ run }, id) => {
        const answers = [];
        const intent = { role: 'seed', id, placement: { browserCookie: 'browser' } };
        const tab = run.fleet.reserve(intent, { receive: ([, answer]) => answers.push(answer) });
        await pass();
        tab.send(['finish', 'done', false]);
        return answers[0].to?.id ?? answers[0].refusal;
      };
      await pass();
      const episode = { done: 0, id: 'browser', seen: [] };
      this.episodes.add(episode);
      while (episode.done === 0 || episode.request) await this.run();
      this.episodes.clear();
      const giver = this.hosts.find(ownerFile);
      const [guest, taker] = this.hosts.filter((host) => host !== giver);
      expect(await workerOfNewTab(guest, 'first tab')).toBe(ownerFile(giver).owner);

      for (const { run } of [giver, guest]) run.fleet.placer.isDraining = true;
      giver.run.fleet.giver.start();
      await pass();
      expect(await workerOfNewTab(guest, 'second tab')).toBe(ownerFile(taker).owner);
      return this;
    }
  }
  await simulate({ seeds: 3, World: Browser });
});

test('a leaving host says why it can hand no session over', async () => {
  class Obstacles extends HandOverSimulation {
    async play() {
      this.isQuiet = true;
      const [{ giver }, ...others] = this.hosts.map(({ run }) => run.fleet);
      const obstacleAfter = async (change) => {
        change();
        for (let left = 30; left > 0; left--) await this.run();
        return giver.obstacle;
      };
      const cutLinks = () => ['a b', 'a c'].map((pair) => this.network.cuts.add(pair));
      const drainOthers = () => others.map(({ placer }) => Object.assign(placer, { isDraining: true }));
      expect(await obstacleAfter(() => giver.start())).toBeUndefined();
      expect(await obstacleAfter(() => Object.assign(this.policy, { maxSessions: 0 }))).toMatch(/a free seat/);
      expect(await obstacleAfter(cutLinks)).toMatch(/answers/);
      this.network.cuts.clear();
      expect(await obstacleAfter(drainOthers)).toMatch(/staying/);
      expect(await obstacleAfter(() => Object.assign(this.store, { down: true }))).toMatch(/store/);
      return this;
    }
  }
  await simulate({ seeds: 1, World: Obstacles });
});

/** Plants a fault in each session that is packed. */
function plantInParcel(spoil) {
  plant(
    SessionParcels.prototype,
    'pack',
    (real) =>
      function (hash) {
        const session = real.call(this, hash);
        return session && { ...session, ...spoil(session) };
      },
  );
}

test.each([
  [
    'a giver that lets go only in memory',
    'at most one host',
    () =>
      plant(RegistryTransits.prototype, 'letGo', () => (entry, transit) => {
        Object.assign(entry, { transit, hasLeft: true });
      }),
  ],
  [
    'a taker that answers for a session before the store has named it',
    /refused its call|loses nothing|every request ends/,
    () => plant(Directory.prototype, 'isArriving', () => () => false),
    { first: 12 },
  ],
  [
    'a store that passes on the session of a host whose lease has ended',
    'refused its call',
    () =>
      plant(
        ModelStore.prototype,
        'run',
        (real) =>
          function (link, command, ...values) {
            const answer = real.call(this, link, command, ...values);
            if (command !== 'take' || answer !== false || !values[1]) return answer;
            for (const hash of values[0]) this.data.ids[hash] = { host: link.host, epoch: link.epoch };
            return true;
          },
      ),
    { first: 50, aim: { step: 'commit', kinds: ['giver killed', "taker's store cut"] } },
  ],
  [
    "a giver that takes its taker's silence for a no",
    'refused its call',
    () =>
      plant(
        OutboundLink.prototype,
        'ask',
        (real) =>
          function (question, done) {
            real.call(this, question, (answer) => done(question.handOver?.commit ? (answer ?? {}) : answer));
          },
      ),
    { first: 5, aim: { step: 'commit', kinds: ["taker's store cut"] } },
  ],
  [
    'a worker that is given a session twice',
    "the owner's state",
    () => plantInParcel(({ parts }) => ({ parts: () => parts(null) })),
    { first: 14 },
  ],
  [
    'a journal that lacks its last call',
    "the owner's state",
    () =>
      plantInParcel(({ offer, parts }) => {
        if (!(offer.journal?.calls > 1)) return {};
        offer.journal.calls--;
        const withoutLastCall = (part) => btoa(atob(part).slice(0, atob(part).lastIndexOf('{"type":"call"')));
        return { parts: (seat) => [...parts(seat)].map(withoutLastCall).values() };
      }),
  ],
])('the simulator catches %s', async (_, promise, plantFault, { first = 1, aim = undefined } = {}) => {
  plantFault();
  // Some take a rare pair of faults to show, which a short run must be given.
  const World = aim ? HandOverSimulation.withFirstAim(aim) : HandOverSimulation;
  await expect(simulate({ ...run, seeds: 400, first, World })).rejects.toThrow(promise);
});
