import { existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import {
  type Child,
  ensureBinaries,
  eventually,
  processesMentioning,
  repositoryPath,
  Sandbox,
} from '../src/index.ts';

let sandbox: Sandbox;
let temp: string;

beforeEach(() => {
  sandbox = new Sandbox();
  temp = join(sandbox.folder, 'temp');
});
afterEach(() => sandbox.close());

function runCluster(env: NodeJS.ProcessEnv, ...args: string[]): Child {
  const loader = repositoryPath('node_modules/tsx/dist/loader.mjs');
  return sandbox.spawn(
    process.execPath,
    ['--import', loader, repositoryPath('libs/testing/test/fixtures/run-cluster.ts'), ...args],
    {
      env: { ...process.env, TMPDIR: temp, TSX_DISABLE_CACHE: '1', ...env },
    },
  );
}

/** A tools folder in which one binary is a shell script, which can run the real one as `$REAL`. */
async function toolsWith(name: string, script: string): Promise<NodeJS.ProcessEnv> {
  const folder = join(sandbox.folder, 'tools');
  mkdirSync(folder);
  for (const [binary, path] of Object.entries(await ensureBinaries())) {
    if (binary !== name) symlinkSync(path, join(folder, binary));
    else writeFileSync(join(folder, name), `#!/bin/sh\nREAL='${path}'\n${script}\n`, { mode: 0o755 });
  }
  return { TUTTI_TOOLS_DIR: folder };
}

const clusterFolders = (): string[] => readdirSync(temp).filter((name) => name.startsWith('tutti-'));

test('a cluster boots despite a lost port race, and nothing of it outlives a parent that is killed', async () => {
  const parent = runCluster(
    await toolsWith(
      'kube-apiserver',
      '[ -e raced ] && exec "$REAL" "$@"; touch raced; echo "bind: address already in use"; exit 1',
    ),
  );
  await parent.waitUntil(() => expect(parent.output).toContain('folder='));
  for (const name of ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kube-scheduler']) {
    expect(processesMentioning(temp)).toContainEqual(expect.stringContaining(`/${name} --`));
  }

  parent.signal('SIGKILL');
  await eventually(() => expect([processesMentioning(temp), clusterFolders()]).toEqual([[], []]));
});

test('nothing of the pool outlives a parent that is killed', async () => {
  const parent = runCluster({}, '--pool');
  await parent.waitUntil(() => expect(parent.output).toContain('folder='));
  expect(clusterFolders()).toContainEqual(expect.stringMatching(/^tutti-pool-/));
  expect(processesMentioning(temp)).toContainEqual(expect.stringContaining('/kube-apiserver --'));

  // The signal reaches the parent alone, and the pool's folder goes only once the pool's process has ended.
  parent.signal('SIGKILL');
  await eventually(() => expect([processesMentioning(temp), clusterFolders()]).toEqual([[], []]));
});

test('a component that dies at boot is named with the end of its log, and the others are stopped', async () => {
  const parent = runCluster(await toolsWith('kube-apiserver', 'echo "the disk is full" >&2; exit 7'));
  expect((await parent.exited).code).toBe(1);
  expect(parent.output).toContain('kube-apiserver ended with code 7:\nthe disk is full');
  expect([processesMentioning(temp), clusterFolders()]).toEqual([[], []]);
});

test('the pool passes such a death on to the borrower', async () => {
  const parent = runCluster(
    await toolsWith('kube-apiserver', 'echo "the disk is full" >&2; exit 7'),
    '--pool',
  );
  expect((await parent.exited).code).toBe(1);
  expect(parent.output).toContain('kube-apiserver ended with code 7:\nthe disk is full');
  await eventually(() => expect([processesMentioning(temp), clusterFolders()]).toEqual([[], []]));
});

test('closing a sandbox ends grandchildren too, and nothing more can start', async () => {
  const child = sandbox.spawn('/bin/sh', ['-c', `sh -c 'echo up; sleep 600; :' "$0" & wait`, sandbox.folder]);
  await child.waitUntil(() => expect(child.output).toBe('up\n'));
  await sandbox.close();
  await eventually(() => expect(processesMentioning(sandbox.folder)).toEqual([]));
  expect(existsSync(sandbox.folder)).toBe(false);
  expect(() => sandbox.spawn('true', [])).toThrow('already shutting down');
});

test('a program that does not exist gives an error that names it', async () => {
  await expect(sandbox.run(join(sandbox.folder, 'absent'), [])).rejects.toThrow(/absent ENOENT/);
});
