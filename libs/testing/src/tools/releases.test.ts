import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { Sandbox } from '../process/sandbox.ts';
import { ensureRelease } from './releases.ts';

const sandbox = new Sandbox();
afterAll(() => sandbox.close());

test('a commit that is not in the clone is an error with the remedy, and nothing is cached', async () => {
  const absent = 'abcd'.repeat(10);
  const env = { ...process.env, XDG_CACHE_HOME: sandbox.folder };
  await expect(ensureRelease(absent, { env, progress: () => undefined })).rejects.toThrow(
    new RegExp(`needs commit ${absent}.*git fetch --unshallow`),
  );
  expect(readdirSync(join(sandbox.folder, 'tutti'))).toEqual([]);
});
