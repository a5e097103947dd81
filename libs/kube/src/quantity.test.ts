import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parseQuantity } from './quantity.ts';

test.each([
  ['500m', 0.5],
  ['1100m', 1.1],
  ['.5', 0.5],
  [2, 2],
  ['0.5G', 5e8],
  ['1.5Gi', 1536 * 1024 * 1024],
  ['12e3', 12_000],
  ['1E', 1e18],
  ['1E2', 100],
  ['-3k', -3000],
])('%s is %d', (text, value) => {
  expect(parseQuantity(text)).toBe(value);
});

test.each(['', 'Gi', '1gi', '1K', '1 Gi', '1e', '1e3Gi', '0x10', '1\n'])('%j is not a quantity', (text) => {
  expect(parseQuantity(text)).toBeUndefined();
});

test('a number with any suffix is that multiple, however it is spelt', () => {
  const decimal = { n: -9, u: -6, m: -3, '': 0, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
  const binary = { Ki: 10, Mi: 20, Gi: 30, Ti: 40, Pi: 50, Ei: 60 };
  const property = fc.property(
    fc.integer().filter(Boolean),
    fc.constantFrom(...Object.entries(decimal)),
    fc.constantFrom(...Object.entries(binary)),
    (number, [suffix, exponent], [binarySuffix, bits]) => {
      const exact = Number(`${number}e${exponent}`);
      for (const text of [`${number}${suffix}`, `${number}.00${suffix}`, `${number}000E${exponent - 3}`])
        expect(parseQuantity(text)).toBe(exact);
      expect(parseQuantity(`${number}${binarySuffix}`)).toBe(Number(BigInt(number) << BigInt(bits)));
    },
  );
  fc.assert(property, { seed: 1 });
});

test('any text is a number or nothing, and never NaN', () => {
  const text = fc.string({ unit: fc.constantFrom(...'019.+-eEimkKG x'), maxLength: 6 });
  fc.assert(
    fc.property(text, (quantity) => !Number.isNaN(parseQuantity(quantity))),
    { seed: 1, numRuns: 2000 },
  );
});

// A pattern that backtracks would not end within the test's time.
test('a megabyte of digits with a bad end is refused', () => {
  expect(parseQuantity(`${'1'.repeat(2 ** 20)}x`)).toBeUndefined();
});
