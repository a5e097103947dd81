import { expect, test } from '@jest/globals';
import { isIntended, readyClassesOf } from '@tutti/runtime';
import { DONE, group, reasonOf, RUNNING, settle, task } from '../test/builders.ts';
import { runtimetaskgroup } from './index.ts';
import { kindMetrics, newResults } from './metrics.ts';

test.each([
  ['Running', 'Succeeded', ['Succeeded']],
  ['Creating', 'Failed', ['Failed']],
  ['Failed', 'Succeeded', ['Succeeded']],
  ['Failed', 'Failed', []],
  ['Failed', 'Running', []],
  // Adopted with its result.
  ['Waiting', 'Succeeded', []],
  [undefined, 'Succeeded', []],
])('from %s to %s records %j', (before, after, results) => {
  expect(newResults(before && [{ node: 'a', state: before }], [{ node: 'a', state: after }])).toEqual(
    results,
  );
});

test.each([
  ['WaitingForExpiry', true],
  ['WaitingForHealth', true],
  ['WaitingForAgent', false],
])('that a task is %s shows on its group, and is by design for every kind: %s', (reason, isByDesign) => {
  const conditions = [{ type: 'Ready', status: 'False', reason, message: '' }];
  const tasks = [task('n1', DONE), task('n2', { ...RUNNING, conditions })];
  expect(reasonOf(settle({ tasks }))).toBe(reason);
  const health = readyClassesOf(runtimetaskgroup).get(reason) ?? 'blocked';
  const verdicts = kindMetrics.map(
    ({ isUnreadyByDesign }) => isIntended(health) || isUnreadyByDesign?.(reason, group()),
  );
  expect(verdicts).toEqual([isByDesign, isByDesign, isByDesign]);
});
