import { isDeepStrictEqual } from 'node:util';
import { expect, test } from '@jest/globals';
import { contains, isSameJson } from './compare.ts';

test.each([
  ['defaults were added', { port: 80, protocol: 'TCP' }, { port: 80 }, true],
  ['empty values were left out', {}, { value: '', hostNetwork: false, args: [], resources: {} }, true],
  [
    'a quantity was respelt',
    { limits: { cpu: '500m', memory: '1536Mi' } },
    { limits: { cpu: 0.5, memory: '1.5Gi' } },
    true,
  ],
  ['somebody added an item', [{ name: 'sidecar' }, { name: 'main' }], [{ name: 'main' }], true],
  ['a value was changed', { replicas: 0 }, { replicas: 1 }, false],
  ['a version was changed', { tag: '1.10' }, { tag: '1.1' }, false],
  ['a field was removed', { labels: {} }, { labels: { a: 'b' } }, false],
  ['an item was removed', { ports: [{ port: 1 }] }, { ports: [{ port: 1 }, { port: 2 }] }, false],
])('%s', (_, stored, wanted, same) => {
  expect(contains(stored, wanted)).toBe(same);
});

import fc from 'fast-check';

const written = (value) => JSON.parse(JSON.stringify(value));

test('it agrees with a comparison after a round trip through JSON', () => {
  // Few keys and values, so that two draws are often alike.
  const part = fc.anything({
    key: fc.constantFrom('a', 'length'),
    values: [fc.constantFrom(undefined, null, 0, '0')],
    maxKeys: 2,
    maxDepth: 2,
  });
  const status = fc.record({ part });
  const property = fc.property(status, status, (a, b) => {
    expect(isSameJson(a, written(a))).toBe(true);
    expect(isSameJson(a, written(b))).toBe(isDeepStrictEqual(written(a), written(b)));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
