import { expect, test } from '@jest/globals';
import { newResults } from './metrics.ts';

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
