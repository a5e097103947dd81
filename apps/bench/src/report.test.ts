import { expect, test } from '@jest/globals';
import { chartOf } from './chart.ts';
import { holds, resultsTable } from './report.ts';
import { median } from './statistics.ts';

const row = (tutti, reference, limit = 1) => ({
  work: 'a < b',
  unit: 's',
  against: 'peer',
  tutti,
  reference,
  limit,
});

test.each([
  [row(2, 2), true],
  [row(2.4, 2, 1.15), false],
  [row(0, 0), true],
  [row(1, 0), false],
  [row(1, -1), false],
  [row(NaN, 2), false],
  [row([1, 1, NaN], 2), false],
  [row([1, 1, 9], 2), true],
  [row(Infinity, 2), false],
])('%j holds: %s', (measured, verdict) => {
  expect(holds(measured)).toBe(verdict);
});

test('a miss stands out in the table and in the chart', () => {
  expect(resultsTable([row(3, 2)])).toContain('| a < b | 1 | 3 s | peer: 2 s | 1.50 | 1.00 | **no** |');
  expect(chartOf([row(3, 2)])).toMatch(/a &#60; b.*width="240" height="17" fill="#d9730d"/);
});

test('a ratio is the median of the rounds, each against its own reference', () => {
  // The medians alone, 4 and 5, would hold.
  expect(resultsTable([row([2, 4, 12], [1, 5, 10])])).toContain(
    '| 3 | 4 s (2–12) | peer: 5 s (1–10) | 1.20 (0.80–2.00) | 1.00 | **no** |',
  );
  expect(() => holds(row([1, 2, 3], [1, 2]))).toThrow('has 3 rounds, and its reference has 2');
});

test('a median is numeric, and there is none of nothing', () => {
  expect([median([10, 9, 100]), median([1, 2, 10, 20])]).toEqual([10, 6]);
  expect(() => median([])).toThrow('Nothing was measured');
});
