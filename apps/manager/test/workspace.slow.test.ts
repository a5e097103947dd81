import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { repositoryPath, Sandbox } from '@tutti/testing';
import { userEnvironment } from './user-environment.ts';

const sandbox = new Sandbox();
afterAll(() => sandbox.close());

const json = (...path) => JSON.parse(readFileSync(repositoryPath(...path), 'utf8'));
const nx = (...args) =>
  sandbox.run(repositoryPath('node_modules/.bin/nx'), args, {
    cwd: repositoryPath(),
    env: {
      ...userEnvironment,
      NX_CACHE_DIRECTORY: join(sandbox.folder, 'cache'),
      NX_WORKSPACE_DATA_DIRECTORY: join(sandbox.folder, 'data'),
    },
  });

test('every package has cached Nx targets', async () => {
  const { nodes } = JSON.parse(await nx('graph', '--print')).graph;
  const folders = Object.values(json('package-lock.json').packages)
    .filter(({ link }) => link)
    .map(({ resolved }) => resolved);
  expect(folders).toContain('libs/runtime');
  for (const folder of folders) {
    const { targets } = Object.values(nodes).find(({ data }) => data.root === folder).data;
    const cached = Object.keys(targets).filter((name) => targets[name].cache);
    const isBuilt = folder === 'apps/manager' || !json(folder, 'package.json').private;
    const wanted = ['lint', 'typecheck', 'test', 'test-unit', ...(isBuilt ? ['build'] : [])];
    expect([folder, cached]).toEqual([folder, expect.arrayContaining(wanted)]);
  }
});

test('a change affects its package and those that depend on it', async () => {
  const affectedBy = async (file) =>
    JSON.parse(await nx('show', 'projects', '--affected', `--files=${file}`, '--json'));
  expect(await affectedBy('libs/runtime/src/index.ts')).toEqual(
    expect.arrayContaining(['runtime', 'podgroup', 'dask', 'manager']),
  );
  // The tests of `generate` check the links in every source file.
  expect((await affectedBy('apps/bench/src/main.ts')).sort()).toEqual(['bench', 'generate']);
});

test('a target runs once, and then comes from the cache', async () => {
  const FROM_CACHE = /local cache|match the cache/;
  expect(await nx('typecheck', 'kube')).not.toMatch(FROM_CACHE);
  expect(await nx('typecheck', 'kube')).toMatch(FROM_CACHE);
});
