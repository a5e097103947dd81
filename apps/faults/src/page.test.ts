import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeEach, expect, test } from '@jest/globals';
import { repositoryPath } from '@tutti/testing';
import { parseOptions } from './options.ts';
import { openPage } from './page.ts';

const folder = mkdtempSync(join(tmpdir(), 'tutti-faults-'));
const path = join(folder, 'reliability.md');
const page = (): string => readFileSync(path, 'utf8');

beforeEach(() => copyFileSync(repositoryPath('docs/reliability.md'), path));
afterAll(() => rmSync(folder, { recursive: true }));

test('the results replace the three tables of the real page, and nothing else', () => {
  const sections = /(?<=<!-- npm run test:faults, \w+: start -->).*?(?=<!--)/gs;
  const save = openPage(path);
  // A run takes half an hour, in which somebody may edit the page.
  const edited = `${page()}\nA new paragraph.\n`;
  writeFileSync(path, edited);
  save({ summary: 'Summary', scenarios: 'Scenarios', faults: 'Faults $&', safeguards: 'Safeguards' });
  expect(page().match(sections)).toEqual([
    '\n\nScenarios\n\n',
    '\n\nFaults $&\n\nSummary\n\n',
    '\n\nSafeguards\n\n',
  ]);
  expect(page().replace(sections, '')).toBe(edited.replace(sections, ''));
});

test('a page that lacks a marker is refused before the run', () => {
  writeFileSync(path, page().replace('<!-- npm run test:faults, safeguards: end -->', ''));
  expect(() => openPage(path)).toThrow('and below it <!-- npm run test:faults, safeguards: end -->');
});

test.each([
  ['', true],
  ['--seed 7', true],
  ['kill', false],
  ['no-own-writes', false],
  ['--scenario dsworker', false],
  ['--runs 1', false],
  ['--patience 99', false],
])('with the arguments "%s", that the run is complete is %s', (args, isComplete) => {
  expect(parseOptions(args.split(' ').filter(Boolean)).isComplete).toBe(isComplete);
});
