import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, dirname, join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { create } from 'tar';
import { ensurePrometheus, ensurePromtool, Sandbox } from '../src/index.ts';
import { prometheusRelease } from '../src/tools/prometheus.ts';

let sandbox, server, env, files;

const inSandbox = (...parts) => join(sandbox.folder, ...parts);
const options = (extra = {}) => ({ env: { ...env, ...extra }, progress: () => undefined });

function writeProgram(path, body) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, `#!/bin/sh\nPATH=/usr/bin:/bin\n${body}\n`, { mode: 0o755 });
}

/** Serves two small programs in the makers' layout. */
function publish(digest?) {
  const releases = [prometheusRelease('prometheus', env), prometheusRelease('promtool', env)];
  for (const { binary, member } of releases) writeProgram(inSandbox('source', member), `echo ${binary}`);
  const file = inSandbox('release.tgz');
  create({ sync: true, gzip: true, cwd: inSandbox('source'), file }, readdirSync(inSandbox('source')));
  const [{ url, checksumUrl }] = releases;
  digest ??= createHash('sha256').update(readFileSync(file)).digest('hex');
  files.set(url, readFileSync(file)).set(checksumUrl, `${digest}  ${basename(url)}\n`);
}

beforeEach(async () => {
  sandbox = new Sandbox();
  files = new Map();
  server = createServer((request, response) => {
    const file = files.get(env.TUTTI_PROMETHEUS_URL + request.url);
    response.writeHead(file ? 200 : 404).end(file);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  env = {
    PATH: inSandbox('path'),
    XDG_CACHE_HOME: inSandbox('cache'),
    TUTTI_PROMETHEUS_URL: `http://127.0.0.1:${server.address().port}`,
  };
});

afterEach(async () => {
  server.close().closeAllConnections();
  await sandbox.close();
});

test('a named folder is used as it is, and one that lacks the tool is refused', async () => {
  writeProgram(inSandbox('tools', 'promtool'), '');
  const named = options({ TUTTI_TOOLS_DIR: inSandbox('tools') });
  expect(await ensurePromtool(named)).toBe(inSandbox('tools', 'promtool'));
  await expect(ensurePrometheus(named)).rejects.toThrow(/prometheus is not an executable.*TUTTI_TOOLS_DIR/);
});

test("with no package manager, both come from the makers' release, once", async () => {
  publish();
  const paths = [await ensurePrometheus(options()), await ensurePromtool(options())];
  expect(await Promise.all(paths.map((path) => sandbox.run(path, [])))).toEqual([
    'prometheus\n',
    'promtool\n',
  ]);
  files.clear();
  expect(await ensurePromtool(options())).toBe(paths[1]);
});

test('a download with the wrong checksum leaves nothing in the cache', async () => {
  publish('0'.repeat(64));
  await expect(ensurePromtool(options())).rejects.toThrow('but its makers publish');
  expect(readdirSync(inSandbox('cache', 'tutti'))).toEqual([]);
});

test('a failure of apt says how to do without it', async () => {
  writeProgram(inSandbox('path', 'apt-get'), 'echo no network; exit 100');
  await expect(ensurePromtool(options())).rejects.toThrow(/no network\nSet TUTTI_NO_APT=1/);
  publish();
  expect(await sandbox.run(await ensurePromtool(options({ TUTTI_NO_APT: '1' })), [])).toBe('promtool\n');
});
