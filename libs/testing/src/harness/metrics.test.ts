import { expect, test } from '@jest/globals';
import { parseMetrics, sumOf } from './metrics.ts';

const series = parseMetrics(String.raw`# HELP depth Items that wait
# TYPE depth gauge
depth{name="a",zone="x"} 2
depth{name="b",zone="x"} 3
depth_total 1e3
odd{text="a \"b\"}, c\n"} +Inf
`);

test('sums the series of one name that have the labels', () => {
  expect(sumOf(series, 'depth')).toBe(5);
  expect(sumOf(series, 'depth', { name: 'b' })).toBe(3);
  expect(sumOf(series, 'depth', { name: 'b', zone: 'y' })).toBe(0);
  expect(sumOf(series, 'depth_total')).toBe(1000);
});

test('reads escaped label values and infinities', () => {
  expect(series.at(-1)).toEqual({ name: 'odd', labels: { text: 'a "b"}, c\n' }, value: Infinity });
});
