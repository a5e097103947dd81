import { expect, test } from '@jest/globals';
import { clipMessage, isMerelyReworded, mergeConditions } from './conditions.ts';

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

test.each([
  [{ message: 'b' }, {}, true],
  [{}, {}, false],
  [{ message: 'b', reason: 'B' }, {}, false],
  [{ message: 'b' }, { spec: { size: 2 } }, false],
])('a change of %j and %j is a mere rewording: %s', (inCondition, elsewhere, reworded) => {
  const previous = { metadata: { resourceVersion: '1' }, spec: { size: 1 }, status: { conditions: [ready] } };
  const status = { conditions: [{ ...ready, ...inCondition }] };
  expect(
    isMerelyReworded(previous, { ...previous, metadata: { resourceVersion: '2' }, status, ...elsewhere }),
  ).toBe(reworded);
});

test('a long message is cut between characters', () => {
  const clipped = clipMessage('😀'.repeat(2000));
  expect(clipped.length).toBeLessThanOrEqual(1024);
  expect(clipped).toMatch(/^(😀)+\.\.\.$/u);
});
