import { expect, test } from '@jest/globals';
import { clipMessage, mergeConditions } from './conditions.ts';

const ready = { type: 'Ready', status: 'False', reason: 'A', message: 'a', lastTransitionTime: 'then' };
const foreign = { type: 'Approved', status: 'True' };

test.each([
  [false, 'False', 'then'],
  [true, 'True', 'now'],
  [undefined, 'Unknown', 'now'],
])(
  "the time moves only with the status, and others' conditions stay: %s",
  (truth, status, lastTransitionTime) => {
    expect(
      mergeConditions(
        [ready, foreign],
        [{ type: 'Ready', status: truth, reason: 'B', message: 'b' }],
        3,
        'now',
      ),
    ).toEqual([
      { type: 'Ready', status, reason: 'B', message: 'b', lastTransitionTime, observedGeneration: 3 },
      foreign,
    ]);
  },
);

test('a long message is cut between characters', () => {
  const clipped = clipMessage('😀'.repeat(2000));
  expect(clipped.length).toBeLessThanOrEqual(1024);
  expect(clipped).toMatch(/^(😀)+\.\.\.$/u);
});
