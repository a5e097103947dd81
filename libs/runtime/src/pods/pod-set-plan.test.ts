import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { planPodSet } from './pod-set-plan.ts';

/** One letter a pod: N is new and O is old, in lower case when unavailable. */
const membersOf = (letters) =>
  [...letters].map((letter, index) => ({
    index,
    letter,
    current: /n/i.test(letter),
    available: /[NO]/.test(letter),
  }));

test.each([
  ['creates the whole shortfall', { replicas: 3 }, 'n', 2, ''],
  ['rests when converged', { replicas: 2 }, 'NN', 0, ''],
  ['drops unavailable pods first', { replicas: 1 }, 'NnN', 0, 'nN'],
  ['scales to zero', { replicas: 0 }, 'ON', 0, 'ON'],
  ['starts a rollout by creating', { replicas: 2 }, 'OO', 1, ''],
  ['waits for the new pod', { replicas: 2 }, 'OOn', 0, ''],
  ['removes an old pod only then, and waits for it to leave', { replicas: 2 }, 'OON', 0, 'O'],
  ['waits while an old pod is leaving', { replicas: 2, leaving: 1 }, 'ON', 0, ''],
  ['goes on once it has left', { replicas: 2 }, 'ON', 1, ''],
  ['makes up lost capacity while one is leaving', { replicas: 3, leaving: 1 }, 'ON', 1, ''],
  ['replaces broken old pods at once', { replicas: 2 }, 'oo', 2, 'oo'],
  ['scales down in a stalled rollout', { replicas: 2 }, 'OOOnn', 0, 'nO'],
  [
    'uses the unavailability that it is given',
    { replicas: 3, maxSurge: 0, maxUnavailable: 1 },
    'OOO',
    1,
    'O',
  ],
])('%s', (_, state, letters, create, removed) => {
  const plan = planPodSet({ ...state, members: membersOf(letters) });
  expect([plan.create, plan.remove.map(({ letter }) => letter).join('')]).toEqual([create, removed]);
});

test('among equals, the first in the given order go', () => {
  expect(planPodSet({ replicas: 1, members: membersOf('NNN') }).remove.map(({ index }) => index)).toEqual([
    0, 1,
  ]);
});

test('from any state it converges, without losing capacity or passing the surge', () => {
  const limits = fc.record({ replicas: fc.nat(6), maxSurge: fc.nat(2), maxUnavailable: fc.nat(2) });
  const property = fc.property(limits, fc.array(fc.constantFrom(...'NnOo')), (state, letters) => {
    fc.pre(state.maxSurge + state.maxUnavailable > 0);
    const working = (members) => members.filter(({ available }) => available).length;
    let members = membersOf(letters);
    for (let pass = 0; pass < 20; pass++) {
      const { create, remove } = planPodSet({ ...state, members });
      const kept = members.filter((member) => !remove.includes(member));
      expect(working(kept)).toBeGreaterThanOrEqual(
        Math.min(working(members), state.replicas - state.maxUnavailable),
      );
      expect(kept.length + create).toBeLessThanOrEqual(state.replicas + state.maxSurge);
      members = membersOf(kept.map(({ letter }) => letter.replace('n', 'N')).join('') + 'n'.repeat(create));
    }
    expect(members.map(({ letter }) => letter).join('')).toBe('N'.repeat(state.replicas));
  });
  fc.assert(property, { seed: 5, numRuns: 500 });
});
