import { expect, test } from '@jest/globals';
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
