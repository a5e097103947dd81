import { expect, test } from '@jest/globals';
import { isCausedByBoot } from './boots.ts';

const NO_MAPPING =
  'cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion a/v1';
const NO_RIGHT =
  "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on";

test.each([
  ['any refusal during the boot', 15, -1000, NO_RIGHT, true],
  ['a missing mapping just after it', 25, 1000, NO_MAPPING, true],
  ['a missing right just after it', 25, 1000, NO_RIGHT, false],
  ['a missing mapping before it', 5, -9000, NO_MAPPING, false],
  ["a missing mapping after the mapper's lifetime", 25, 40_000, NO_MAPPING, false],
])('%s', (_title, position, receivedAt, message, isExcused) => {
  expect(isCausedByBoot({ position, receivedAt, message }, { from: 10, to: 20, endedAt: 0 })).toBe(isExcused);
});
