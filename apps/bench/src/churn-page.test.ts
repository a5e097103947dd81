import { copyFileSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { repositoryPath } from '@tutti/testing';
import { churnSection, FULL_MINUTES } from './churn-page.ts';

const folder = mkdtempSync(join(tmpdir(), 'tutti-churn-'));
afterAll(() => rmSync(folder, { recursive: true }));

test('only a churn of the full length replaces the table in the real page', () => {
  const path = join(folder, 'reliability.md');
  copyFileSync(repositoryPath('docs/reliability.md'), path);
  const before = readFileSync(path, 'utf8');
  expect(churnSection(path, FULL_MINUTES - 1)).toBeUndefined();
  churnSection(path, FULL_MINUTES)?.write(['New table']);
  expect(readFileSync(path, 'utf8')).toBe(
    before.replace(/(?<=bench:churn: start -->).*?(?=<!--)/s, '\n\nNew table\n\n'),
  );
  expect(readFileSync(path, 'utf8')).toContain('New table');
});
