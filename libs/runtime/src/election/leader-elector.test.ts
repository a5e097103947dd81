import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { ApiError, ConnectionError } from '@tutti/kube';
import fc from 'fast-check';
import { pino } from 'pino';
import { Metrics } from '../observability/metrics.ts';
import { LeaderElector } from './leader-elector.ts';

const TIMING = { leaseDurationMs: 15_000, renewDeadlineMs: 10_000, retryPeriodMs: 2000 };
const advance = (ms) => jest.advanceTimersByTimeAsync(ms);

/** One compare-and-swap cell, so that the rules can be tested on virtual time. */
let cell;
beforeEach(() => {
  jest.useFakeTimers();
  cell = { lease: undefined, version: 0, watchers: new Set() };
});
afterEach(() => void jest.useRealTimers());

function store(lease) {
  cell.lease = lease && {
    ...lease,
    metadata: { ...lease.metadata, resourceVersion: String(++cell.version) },
  };
  for (const notify of cell.watchers) notify();
}

function candidate(identity, timing = TIMING) {
  const state = { link: 'up', leading: false, predecessor: undefined, reads: 0 };
  const lock = {
    read: async () => {
      state.reads++;
      if (state.link === 'down') throw new ConnectionError('no route');
      return cell.lease;
    },
    write: async (lease) => {
      if (state.link === 'down') throw new ConnectionError('no route');
      if (lease.metadata.resourceVersion !== cell.lease?.metadata.resourceVersion) throw new ApiError(409);
      store(lease);
      if (state.link === 'losing answers') throw new ConnectionError('reset');
      return cell.lease;
    },
    watch: (onChange) => {
      const notify = () => state.link === 'up' && onChange();
      cell.watchers.add(notify);
      return () => cell.watchers.delete(notify);
    },
  };
  const elector = new LeaderElector(
    lock,
    { namespace: 'ns', name: 'lock', identity, ...timing },
    new Metrics(),
    pino({ enabled: false }),
  );
  void elector
    .acquire(new AbortController().signal)
    .then((predecessor) => Object.assign(state, { leading: true, predecessor }));
  const mayWrite = () => {
    try {
      elector.assertLeading();
      return true;
    } catch {
      return false;
    }
  };
  return Object.assign(state, { elector, mayWrite });
}

async function leaderAndStandby() {
  const leader = candidate('a');
  await advance(1);
  const standby = candidate('b');
  await advance(1);
  return { leader, standby };
}

test('the first candidate leads for as long as it renews, without reading first', async () => {
  const { leader, standby } = await leaderAndStandby();
  await advance(120_000);
  expect([leader.mayWrite(), standby.mayWrite(), leader.reads, leader.predecessor]).toEqual([
    true,
    false,
    1,
    undefined,
  ]);
  expect(cell.lease.spec).toMatchObject({
    holderIdentity: 'a',
    leaseDurationSeconds: 15,
    leaseTransitions: 0,
  });
});

test('a cut-off leader gives up at the renew deadline, and the standby waits out the whole lease', async () => {
  const { leader, standby } = await leaderAndStandby();
  leader.link = 'down';
  await advance(9990);
  expect(leader.mayWrite()).toBe(true);
  await advance(10);
  expect(leader.elector.lost.reason.message).toBe(
    'lost the lease ns/lock: it was not renewed for 10 s (no route)',
  );
  await advance(4990);
  expect(standby.leading).toBe(false);
  await advance(20);
  expect([standby.leading, standby.predecessor]).toEqual([true, {}]);
  expect(cell.lease.spec).toMatchObject({ holderIdentity: 'b', leaseTransitions: 1 });
});

test('a short outage costs nothing', async () => {
  const { leader } = await leaderAndStandby();
  leader.link = 'down';
  await advance(7000);
  leader.link = 'losing answers';
  await advance(1500);
  leader.link = 'up';
  await advance(1497);
  expect(leader.mayWrite()).toBe(true);
});

test('a release hands over at once, with the positions of the caches', async () => {
  const { leader, standby } = await leaderAndStandby();
  await leader.elector.release({ pods: '42' });
  await advance(0);
  expect([leader.mayWrite(), leader.elector.lost.aborted, standby.mayWrite()]).toEqual([false, false, true]);
  expect(standby.predecessor).toEqual({ pods: '42' });
  expect(cell.lease.metadata.annotations).toEqual({});
});

test("a release leaves somebody else's lease alone", async () => {
  const { leader } = await leaderAndStandby();
  store({ ...cell.lease, spec: { holderIdentity: 'other', leaseDurationSeconds: 15 } });
  await leader.elector.release({});
  expect(cell.lease.spec.holderIdentity).toBe('other');
});

test.each(['1999-01-01T00:00:00.000000Z', '2999-01-01T00:00:00.000000Z'])(
  "a holder whose clock says %s gets its own duration, counted on the standby's clock",
  async (renewTime) => {
    store({ metadata: {}, spec: { holderIdentity: 'skewed', leaseDurationSeconds: 40, renewTime } });
    const standby = candidate('b');
    await advance(20_000);
    jest.setSystemTime(Date.now() + 86_400_000);
    await advance(19_990);
    expect(standby.leading).toBe(false);
    await advance(20);
    expect(standby.leading).toBe(true);
  },
);

test('a leader that wakes from a freeze may not write, even before its timers have run', async () => {
  const { leader } = await leaderAndStandby();
  const clock = jest.spyOn(performance, 'now').mockReturnValue(10_000);
  expect([leader.mayWrite(), leader.elector.lost.aborted]).toEqual([false, true]);
  clock.mockRestore();
});

test('a leader that finds another holder stops at once', async () => {
  const { leader } = await leaderAndStandby();
  store({ ...cell.lease, spec: { holderIdentity: 'other', leaseDurationSeconds: 15 } });
  await advance(2000);
  expect(leader.elector.lost.reason.message).toContain('now held by other');
});

test('deleting the Lease does not make a second leader', async () => {
  const { leader, standby } = await leaderAndStandby();
  store(undefined);
  await advance(60_000);
  expect([leader.mayWrite(), standby.leading, cell.lease.spec.holderIdentity]).toEqual([true, false, 'a']);
});

test('whatever the network does, two candidates never may write at once', async () => {
  const step = fc.record({
    who: fc.nat(2),
    link: fc.constantFrom('up', 'down', 'losing answers'),
    seconds: fc.integer({ min: 1, max: 20 }),
  });
  let successions = 0;
  const property = fc.asyncProperty(fc.array(step, { minLength: 4, maxLength: 10 }), async (steps) => {
    jest.clearAllTimers();
    cell = { lease: undefined, version: 0, watchers: new Set() };
    const candidates = ['a', 'b', 'c'].map((name) => candidate(name));
    for (const { who, link, seconds } of steps) {
      candidates[who].link = link;
      for (let second = 0; second < seconds; second++) {
        await advance(1000);
        expect(candidates.filter(({ mayWrite }) => mayWrite()).length).toBeLessThanOrEqual(1);
      }
    }
    successions += candidates.filter(({ leading }) => leading).length - 1;
  });
  await fc.assert(property, { seed: 4, numRuns: 40 });
  expect(successions).toBeGreaterThan(10);
});
