import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { staleFiles, syncFile } from './sync.ts';

const root = mkdtempSync(join(tmpdir(), 'tutti-generate-'));
afterAll(() => rmSync(root, { recursive: true }));

test('a missing, an edited and a left-over file are stale until they are synced', () => {
  const wanted = new Map(['out/same', 'out/edited', 'out/new/missing'].map((path) => [path, 'text']));
  for (const path of ['out/same', 'out/old/left-over', 'elsewhere']) syncFile(join(root, path), 'text');
  syncFile(join(root, 'out/edited'), 'other text');
  const stale = staleFiles(root, ['out'], wanted);
  expect(stale).toEqual(['out/edited', 'out/new/missing', 'out/old/left-over']);
  for (const path of stale) syncFile(join(root, path), wanted.get(path));
  expect(staleFiles(root, ['out'], wanted)).toEqual([]);
});
