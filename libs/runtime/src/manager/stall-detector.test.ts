import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { ApiError, TimeoutError } from '@tutti/kube';
import { pino } from 'pino';
import { StallDetector } from './stall-detector.ts';

const advance = (ms) => jest.advanceTimersByTimeAsync(ms);

let stop;
beforeEach(() => {
  jest.useFakeTimers();
  stop = new AbortController();
});
afterEach(() => {
  stop.abort();
  jest.useRealTimers();
});

function start() {
  const state = {
    error: undefined,
    otherStall: undefined,
    stuckOn: undefined,
    reconnects: 0,
    relists: 0,
    wakes: 0,
  };
  const currentVersion = () => (state.error ? Promise.reject(state.error) : Promise.resolve('1'));
  const detector = new StallDetector(
    { scoped: () => ({ currentVersion }) },
    { reconnect: () => state.reconnects++, relist: () => state.relists++, endBackoffs: () => state.wakes++ },
    pino({ enabled: false }),
  );
  void detector.run(() => state.otherStall, stop.signal);
  detector.untilStuck(stop.signal).then(
    (cause) => (state.stuckOn = cause),
    () => undefined,
  );
  return { state, detector };
}

test('a timeout fails the probe and reconnects the watches at once, and counts as stuck only after 30 s', async () => {
  const { state, detector } = start();
  await advance(60_000);
  expect([detector.answers, state.reconnects]).toEqual([true, 0]);
  state.error = new TimeoutError('no answer');
  await advance(5_000);
  expect([detector.answers, state.reconnects]).toEqual([false, 1]);
  await advance(24_000);
  expect(state.stuckOn).toBeUndefined();
  await advance(1_000);
  expect(state.stuckOn).toBe('no answer');
});

test("the server's own timeout reconnects the watches too", async () => {
  const { state } = start();
  state.error = new ApiError(504, { reason: 'Timeout' });
  await advance(5_000);
  expect(state.reconnects).toBe(1);
});

test('each answer starts the time anew, and an error answer leaves the watches alone', async () => {
  const { state, detector } = start();
  for (let round = 0; round < 3; round++) {
    state.error = new ApiError(500);
    await advance(25_000);
    state.error = undefined;
    await advance(5_000);
  }
  expect([detector.answers, state.reconnects, state.stuckOn]).toEqual([true, 0, undefined]);
});

test('the caches are listed again after a long absence, once it is over, and not after a short one', async () => {
  const { state } = start();
  const relistsAfter = async (ms) => {
    state.error = new TimeoutError('no answer');
    await advance(ms);
    expect(state.relists).toBe(0);
    state.error = undefined;
    await advance(60_000);
    return state.relists;
  };
  expect([await relistsAfter(15_000), await relistsAfter(30_000)]).toEqual([0, 1]);
});

test('a standby that wins the lease at the end of a long outage is not stuck, and its watches retry at once', async () => {
  const { state, detector } = start();
  state.error = new ApiError(503);
  state.otherStall = 'the watches are still backing off';
  await advance(120_000);
  state.error = undefined;
  const asLeader = jest.fn();
  detector.untilStuck(stop.signal).then(asLeader, () => undefined);
  await advance(30_000);
  expect([asLeader.mock.calls, state.wakes]).toEqual([[], 1]);
});

test('a missing permission fails the probe, and never counts as stuck', async () => {
  const { state, detector } = start();
  state.error = new ApiError(403);
  await advance(120_000);
  expect([detector.answers, state.stuckOn]).toEqual([false, undefined]);
});

test('watches that keep failing count as stuck although requests are answered', async () => {
  const { state, detector } = start();
  state.otherStall = 'the proxy refuses watches';
  await advance(30_000);
  expect([detector.answers, state.stuckOn]).toEqual([true, 'the proxy refuses watches']);
});
