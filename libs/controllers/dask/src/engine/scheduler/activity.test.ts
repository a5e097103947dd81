import type { DaskWorker } from '../../scheduler-rpc/answers.ts';
import { type Activity, ActivityTracker, combined } from './activity.ts';

function seen(tracker: ActivityTracker, worker: Partial<DaskWorker>, more = {}): Activity {
  const workers = [{ name: 'a', address: 'a', lastSeen: 0, executing: 0, ...worker }];
  return tracker.observe({ workers, order: ['a'], idle: [], ...more }).get('a')!;
}

test('a closing worker that has queued tasks has finished only after three quiet heartbeats in a row', () => {
  const tracker = new ActivityTracker();
  const beats = [
    [1, 0],
    [1, 0],
    [2, 0],
    [3, 1],
    [4, 0],
    [5, 0],
    [5, 0],
    [6, 0],
  ];
  const finished = beats.map(
    ([lastSeen, executing]) => seen(tracker, { isClosing: true, lastSeen, executing }).hasFinished,
  );
  expect(finished.indexOf(true)).toBe(7);
});

test.each([
  ['a closing worker has finished', true, true],
  ['a running one has not, as it may be given a task at any moment', false, false],
  ['one that cannot be closed has', undefined, true],
])('when it is idle, %s', (_, isClosing, hasFinished) => {
  expect(seen(new ActivityTracker(), { isClosing }, { idle: ['a'] })).toMatchObject({ hasFinished });
});

test('a pod is needed, and unfinished, if one of its workers is', () => {
  const finished = seen(new ActivityTracker(), { isClosing: true }, { idle: ['a'] });
  const vetoed = seen(new ActivityTracker(), { isClosing: false }, { order: [] });
  const expected = { closing: 'some', hasFinished: false, isIdle: false, neededFor: 'shuffle' };
  expect([combined(finished, vetoed), combined(vetoed, finished)]).toMatchObject([expected, expected]);
});
