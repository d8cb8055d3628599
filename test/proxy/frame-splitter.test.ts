import { expect, test } from 'vitest';
import { Sender } from 'ws';
import { FrameFollower, FrameSplitter } from '../../src/proxy/frame-splitter.js';
import { forSeeds } from '../support/world.js';

const LIMIT = 70_000;

test('however the bytes are cut, each message is given whole, and all from the first that is too long stays held', () => {
  const outcomes = new Set();
  forSeeds(300, ({ below, pick, chance }) => {
    const mask = chance(0.5);
    const frame = (opcode, length, fin) =>
      Buffer.concat(Sender.frame(Buffer.alloc(length, below(256)), { opcode, fin, mask }));
    const messages = Array.from({ length: 6 }, () => {
      const lengths = Array.from({ length: 1 + below(2) }, () => pick([0, 5, 125, 126, 300, 40_000, 65_536]));
      const frames = lengths.map((length, index) => frame(index === 0 ? 2 : 0, length, index === lengths.length - 1));
      return chance(0.2) ? frame(9, 4, true) : Buffer.concat(frames);
    });
    const given = [];
    const splitter = new FrameSplitter(LIMIT, (frames) => given.push(Buffer.concat(frames)));
    const all = Buffer.concat(messages);
    for (let at = 0, length = 0; at < all.length; at += length) {
      length = 1 + below(pick([3, 50_000]));
      splitter.push(all.subarray(at, at + length));
    }
    const fitting = [...messages, all].findIndex(
      (message, index) => message.length > LIMIT || index === messages.length,
    );
    expect(given.map(({ length }) => length)).toEqual(messages.slice(0, fitting).map(({ length }) => length));
    expect(Buffer.concat([...given, splitter.held]).equals(all)).toBe(true);
    expect(splitter.isOversized).toBe(fitting < messages.length);
    outcomes.add(splitter.isOversized);
  });
  expect(outcomes.size).toBe(2);
});

test('however the bytes are cut, the place between two frames is known', () => {
  forSeeds(100, ({ below, pick }) => {
    const follower = new FrameFollower();
    const frames = Array.from({ length: 8 }, () =>
      Buffer.concat(Sender.frame(Buffer.alloc(pick([0, 5, 125, 126, 65_536]), below(256)), { opcode: 2, fin: true })),
    );
    const ends = frames.map((_, index) => Buffer.concat(frames.slice(0, index + 1)).length);
    const all = Buffer.concat(frames);
    for (let at = 0; at < all.length; ) {
      const next = Math.min(all.length, pick([at + 1, at + 1 + below(50_000), ends.find((end) => end > at)]));
      follower.follow(all.subarray(at, next));
      at = next;
      expect(follower.isBetweenFrames).toBe(ends.includes(at));
    }
  });
});
