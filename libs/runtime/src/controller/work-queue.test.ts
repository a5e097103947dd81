import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { Metrics } from '../observability/metrics.ts';
import { INITIAL, LIVE, WorkQueue } from './work-queue.ts';

let metrics;
let queue;
beforeEach(() => {
  jest.useFakeTimers();
  metrics = new Metrics();
  queue = new WorkQueue('test', metrics, () => undefined);
});
afterEach(() => void jest.useRealTimers());

function takeAll() {
  const keys = [];
  for (let item = queue.take(); item; item = queue.take()) keys.push(item.key);
  return keys;
}

test('keys come out in order, once each', () => {
  for (const key of ['a', 'b', 'a', 'c']) queue.add(key);
  expect(takeAll()).toEqual(['a', 'b', 'c']);
});

test('a live change goes ahead of the initial list, and a later initial add does not demote it', () => {
  for (const key of ['a', 'b', 'c']) queue.add(key, INITIAL);
  queue.add('c', LIVE);
  queue.add('d', LIVE);
  queue.add('d', INITIAL);
  expect(takeAll()).toEqual(['c', 'd', 'a', 'b']);
});

test('adds during a run cause one more run, after it', () => {
  queue.add('a');
  queue.take();
  queue.add('a');
  queue.add('a');
  expect(takeAll()).toEqual([]);
  queue.done('a');
  expect(takeAll()).toEqual(['a']);
  queue.done('a');
  expect(takeAll()).toEqual([]);
});

test('of several delays the earliest counts', () => {
  for (const delay of [300, 100, 200]) queue.add('a', LIVE, delay);
  jest.advanceTimersByTime(99);
  expect(takeAll()).toEqual([]);
  jest.advanceTimersByTime(1);
  expect(takeAll()).toEqual(['a']);
  expect(jest.getTimerCount()).toBe(0);
});

test('a delay too long for a timer does not fire at once', () => {
  queue.add('a', LIVE, 2 ** 40);
  jest.advanceTimersByTime(86_400_000);
  expect(takeAll()).toEqual([]);
});

test('a key counts as delayed only if nothing but time made it due', () => {
  for (const key of ['poll', 'changed', 'changed later']) queue.add(key, LIVE, 100);
  queue.add('changed');
  jest.advanceTimersByTime(100);
  queue.add('changed later');
  const taken = [queue.take(), queue.take(), queue.take()];
  expect(taken.filter(({ delayed }) => delayed).map(({ key }) => key)).toEqual(['poll']);
});

test('a scrape shows what waits and what has been running', async () => {
  queue.add('running');
  queue.take();
  queue.add('waiting', INITIAL);
  queue.add('delayed', LIVE, 60_000);
  jest.advanceTimersByTime(2000);
  const text = await metrics.scrape();
  expect(text).toContain('workqueue_depth{name="test",controller="test",priority="-100"} 1');
  expect(text).toContain('workqueue_depth{name="test",controller="test",priority="0"} 0');
  expect(text).toContain('workqueue_longest_running_processor_seconds{name="test",controller="test"} 2');
});

test('in any order of events, no key runs twice at once and no add is lost', () => {
  const step = fc.record({
    action: fc.constantFrom('add', 'take', 'done', 'tick'),
    key: fc.constantFrom('a', 'b', 'c'),
    priority: fc.constantFrom(LIVE, INITIAL),
    ms: fc.constantFrom(0, 0, 10, 50),
  });
  const property = fc.property(fc.array(step, { maxLength: 60, size: 'max' }), (steps) => {
    queue = new WorkQueue('test', metrics, () => undefined);
    const [running, owed] = [new Set(), new Set()];
    for (const { action, key, priority, ms } of steps) {
      if (action === 'add') queue.add(key, priority, ms);
      if (action === 'add') owed.add(key);
      if (action === 'done' && running.delete(key)) queue.done(key);
      if (action === 'tick') jest.advanceTimersByTime(ms);
      const taken = action === 'take' && queue.take();
      if (!taken) continue;
      expect([running.has(taken.key), owed.delete(taken.key)]).toEqual([false, true]);
      running.add(taken.key);
    }
    for (const key of running) queue.done(key);
    jest.runAllTimers();
    expect(takeAll().sort()).toEqual([...owed].sort());
  });
  fc.assert(property, { seed: 3, numRuns: 300 });
});
