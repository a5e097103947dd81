import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { repositoryPath } from '@tutti/testing';
import { checkPage, type Result, save } from './results.ts';

let folder: string;
const page = (): string => readFileSync(join(folder, 'performance.md'), 'utf8');
const result = (work: string, tutti: number, more: Partial<Result> = {}): Result => ({
  environment: 'a laptop',
  seconds: 9,
  stolenShare: 0,
  longestRenewalGapMs: 0,
  slowestProbeMs: 5,
  rows: [{ work, unit: 's', tutti, against: 'peer', reference: 2, limit: 1 }],
  ...more,
});

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), 'tutti-bench-'));
  const text = 'Above\n<!-- npm run bench: start -->\nstale\n<!-- npm run bench: end -->\nBelow\n';
  writeFileSync(join(folder, 'performance.md'), text);
});
afterEach(() => rmSync(folder, { recursive: true }));

test('a partial run replaces only its own rows, and says where each was measured', () => {
  save(folder, ['a', 'b'], { b: result('B', 1), a: result('A', 3) });
  save(folder, ['a', 'b'], { a: result('A', 2, { environment: 'a server' }) });
  expect(page()).toMatch(/^Above\n.*\| A \| 1 \| 2 s .*\| B \| 1 \| 1 s .*\nBelow\n$/s);
  expect(page()).toMatch(/on a server, .*`a` 9 s\.\n\n.*on a laptop, .*`b` 9 s/);
  expect(page()).not.toMatch(/stale|3 s|lease renewals/);
  expect(readFileSync(join(folder, 'performance.svg'), 'utf8')).toMatch(/A \/ peer.*B \/ peer/s);
});

test('a probe that failed, or a figure that is missing, is still a miss after another run', () => {
  save(folder, ['a', 'b'], { a: result('A', NaN, { slowestProbeMs: Infinity }) });
  save(folder, ['a', 'b'], { b: result('B', 1) });
  expect(page()).toMatch(/\| A \|.*\*\*no\*\*/);
  expect(page()).toMatch(/healthz.*\*\*no\*\*/);
});

test('the real page has a place for the table, and one without is refused', () => {
  checkPage(repositoryPath('docs'));
  writeFileSync(join(folder, 'performance.md'), 'Above\n');
  expect(() => checkPage(folder)).toThrow('needs the line <!-- npm run bench: start -->');
});
