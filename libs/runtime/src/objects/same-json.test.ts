import { isDeepStrictEqual } from 'node:util';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { isSameJson } from './same-json.ts';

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
