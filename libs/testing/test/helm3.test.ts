import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { create } from 'tar';
import { ensureHelm3, Sandbox } from '../src/index.ts';
import { helmRelease } from '../src/tools/downloads.ts';
import { HELM3_VERSION } from '../src/tools/helm3.ts';

const sandbox = new Sandbox();
afterAll(() => sandbox.close());

function writeProgram(name) {
  const path = join(sandbox.folder, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, '#!/bin/sh\necho three\n', { mode: 0o755 });
  return path;
}

test('a named folder must hold it as helm3', async () => {
  const env = { TUTTI_TOOLS_DIR: sandbox.folder };
  await expect(ensureHelm3({ env })).rejects.toThrow('helm3 is not an executable');
  const path = writeProgram('helm3');
  expect(await ensureHelm3({ env })).toBe(path);
});

test("without a conda tool, the makers' download is used", async () => {
  const { member, url } = helmRelease(HELM3_VERSION, {});
  const file = `${writeProgram(member)}.tgz`;
  create({ sync: true, gzip: true, cwd: sandbox.folder, file }, [member]);
  const archive = readFileSync(file);
  const path = new URL(url).pathname;
  const files = {
    [path]: archive,
    [`${path}.sha256sum`]: createHash('sha256').update(archive).digest('hex'),
  };
  const mirror = createServer((request, response) => response.end(files[request.url])).listen(0, '127.0.0.1');
  await once(mirror, 'listening');
  const env = { XDG_CACHE_HOME: sandbox.folder, TUTTI_HELM_URL: `http://127.0.0.1:${mirror.address().port}` };
  try {
    expect(await sandbox.run(await ensureHelm3({ env, progress: () => undefined }), [])).toBe('three\n');
  } finally {
    mirror.close().closeAllConnections();
  }
});
