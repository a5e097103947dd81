import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { ApiError, sleep } from '@tutti/kube';
import { pino } from 'pino';
import { Problem } from '../objects/problem.ts';
import { Metrics } from '../observability/metrics.ts';
import { ControllerLoop } from './controller-loop.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

/** A loop whose reconciler makes no requests. `runs` gets each start as [name, time]. */
function start(reconcile) {
  const metrics = new Metrics();
  const runs = [];
  const refusals = [];
  const reconciler = {
    reconcile: async (context) => {
      runs.push([context.key.name, performance.now()]);
      return reconcile(context, runs.length);
    },
  };
  const loop = new ControllerLoop(
    'test',
    reconciler,
    {
      client: { scoped: () => ({}) },
      informers: { find: () => undefined },
      metrics,
      log: pino({ enabled: false }),
      options: { maxConcurrentReconciles: 2, reconcileTimeoutMs: 60_000, drainTimeoutMs: 10_000 },
    },
    ({ name }, { reason, message }) => refusals.push([name, reason, message]),
  );
  const count = async (metric, result?) =>
    (await metric.get()).values.find(({ labels }) => labels.result === result).value;
  const gaps = () => runs.slice(1).map(([, at], index) => at - runs[index][1]);
  return { loop, runs, refusals, gaps, metrics, count };
}

const failing = (error) => () => Promise.reject(error);
/** Virtual time charges a millisecond for each hop through the event loop. */
const about = (...times) => times.map((ms) => expect.closeTo(ms, -0.7));

test('no more than the limit run at once, and a slow key holds up only itself', async () => {
  const { loop, runs } = start(({ key }) => sleep(key.name === 'slow' ? 5000 : 100));
  for (const key of ['slow', 'a', 'b', 'slow']) loop.queue.add(key);
  await jest.advanceTimersByTimeAsync(50);
  loop.queue.add('slow');
  await jest.runAllTimersAsync();
  expect(runs.map(([name]) => name)).toEqual(['slow', 'a', 'b', 'slow']);
  expect(runs.map(([, at]) => at)).toEqual(about(0, 0, 100, 5000));
});

test('failures back off, and a requested delay clears the backoff', async () => {
  const { loop, gaps, metrics, count } = start((_, run) => {
    if (run === 5) return { requeueAfterMs: 1000 };
    if (run < 7) throw new ApiError(500);
  });
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect(gaps()).toEqual(about(5, 10, 20, 40, 1000, 5));
  const results = ['error', 'requeue_after', 'success'].map((result) => count(metrics.reconciles, result));
  expect(await Promise.all(results)).toEqual([5, 1, 1]);
  expect(await count(metrics.panics)).toBe(0);
});

test('a terminal problem is counted and not retried', async () => {
  const { loop, runs, metrics, count } = start(
    failing(new Problem('InvalidSpec', 'bad', { terminal: true })),
  );
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect([runs.length, await count(metrics.terminalErrors)]).toEqual([1, 1]);
});

test('a blocked object is looked at again every half minute', async () => {
  const { loop, gaps } = start(failing(new Problem('QuotaExceeded', 'full')));
  loop.queue.add('a');
  await jest.advanceTimersByTimeAsync(300_000);
  expect(gaps().slice(-2)).toEqual(about(30_000, 30_000));
});

test('a conflict is retried and is no error', async () => {
  const { loop, runs, metrics, count } = start((_, run) =>
    run === 1 ? Promise.reject(new ApiError(409)) : undefined,
  );
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect([
    runs.length,
    await count(metrics.reconciles, 'requeue'),
    await count(metrics.reconcileErrors),
  ]).toEqual([2, 1, 0]);
});

test('a bug in one reconcile is counted, and the others go on', async () => {
  const { loop, metrics, count } = start(({ key }, run) => (run === 1 ? key.missing.field : undefined));
  for (const key of ['a', 'b']) loop.queue.add(key);
  await jest.runAllTimersAsync();
  expect([await count(metrics.panics), await count(metrics.reconciles, 'success')]).toEqual([1, 2]);
});

test('a reconcile is cancelled at its deadline, and retried', async () => {
  const { loop, gaps, metrics, count } = start(({ signal }, run) => sleep(run === 1 ? 1e9 : 0, signal));
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect(gaps()).toEqual(about(60_005));
  expect([await count(metrics.timeouts), await count(metrics.panics)]).toEqual([1, 0]);
});

test.each([
  ['lets running reconciles finish', 3000, true],
  ['cancels those that take too long', 50_000, false],
])('draining %s, and starts no more', async (_, workMs, finishes) => {
  const ends = [];
  const { loop, runs } = start(({ signal }) =>
    sleep(workMs, signal).finally(() => ends.push(signal.aborted)),
  );
  for (const key of ['a', 'b', 'c']) loop.queue.add(key);
  await jest.advanceTimersByTimeAsync(10);
  const drained = loop.drain();
  await jest.runAllTimersAsync();
  expect([await drained, runs.length, ends]).toEqual([finishes, 2, [!finishes, !finishes]]);
});

test.each([
  [new Problem('QuotaExceeded', 'full'), 0],
  [new Problem('InvalidSpec', 'bad', { terminal: true }), 0],
  [new ApiError(409), 0],
  [new ApiError(500), 1],
  [new TypeError('a bug'), 1],
])('%s counts as %i unexpected errors', async (error, expected) => {
  const { loop, metrics, count } = start((_, run) => (run === 1 ? Promise.reject(error) : undefined));
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect(await count(metrics.unexpectedErrors)).toBe(expected);
});

test('a refusal that a reconciler lets escape is told, and is retried as often as a problem', async () => {
  const { loop, gaps, refusals } = start((_, run) => {
    if (run === 1) throw new ApiError(500);
    if (run < 20) throw new ApiError(403, { message: 'a policy forbids it' });
  });
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect(refusals).toEqual(Array(18).fill(['a', 'Forbidden', 'Cannot go on: a policy forbids it']));
  expect([Math.max(...gaps())]).toEqual(about(30_000));
});

test('a wake-up for later comes even after a problem that is not retried', async () => {
  const { loop, gaps } = start(({ wake }, run) => {
    if (run === 1) wake(4000);
    throw new Problem('InvalidSpec', 'no', { terminal: true });
  });
  loop.queue.add('a');
  await jest.runAllTimersAsync();
  expect(gaps()).toEqual(about(4000));
});
