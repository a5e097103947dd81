import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { intern } from './intern.ts';

test('takes each equal part from the model that has it', () => {
  const previous = { spec: { name: 'a', probes: [{ port: 1 }] }, status: { phase: 'Pending' } };
  const sibling = { spec: { name: 'b', probes: [{ port: 1 }] }, status: { phase: 'Running' } };
  const shared = intern(structuredClone({ ...previous, status: sibling.status }), previous, sibling);
  expect(shared.spec).toBe(previous.spec);
  expect(shared.status).toBe(sibling.status);
  expect(intern(structuredClone(previous), undefined, sibling).spec.probes).toBe(sibling.spec.probes);
});

test('changes neither the JSON nor the models', () => {
  // Few keys and values, so that parts often are equal.
  const key = fc.constantFrom('0', 'a', 'b', 'length', '__proto__');
  const { json } = fc.letrec<{ json: string }>((tie) => ({
    json: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom('0', '"a"', 'null', '{}', '[]'),
      fc.array(tie('json'), { maxLength: 2 }).map((items) => `[${items}]`),
      fc
        .array(fc.tuple(key, tie('json')), { maxLength: 2 })
        .map((pairs) => `{${pairs.map(([k, v]) => `"${k}":${v}`)}}`),
    ),
  }));
  fc.assert(
    fc.property(json, json, json, (...texts) => {
      const [fresh, first, second] = texts.map((text) => JSON.parse(text));
      const before = JSON.stringify([fresh, first, second]);
      expect(JSON.stringify([intern(fresh, first, second), first, second])).toBe(before);
    }),
    { seed: 1, numRuns: 3000 },
  );
});
