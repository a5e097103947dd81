import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { repositoryPath, Sandbox } from '@tutti/testing';
import { userEnvironment } from './user-environment.ts';

// Each installation runs `npm ci` in a clone of its own.
const INSTALL_MS = 600_000;

const sandbox = new Sandbox();
const at = (...parts) => join(sandbox.folder, ...parts);
const clone = at('clone');
const gitUrl = `git+${pathToFileURL(clone)}`;

const run = (command, ...args) => sandbox.run(command, args, { env: userEnvironment });

beforeAll(async () => {
  const files = await run(
    'git',
    '-C',
    repositoryPath(),
    'ls-files',
    '-z',
    '--cached',
    '--others',
    '--exclude-standard',
  );
  for (const file of files.split('\0').filter((path) => path && existsSync(repositoryPath(path)))) {
    cpSync(repositoryPath(file), join(clone, file));
  }
  const git = (...args) =>
    run(
      'git',
      '-C',
      clone,
      '-c',
      'user.name=test',
      '-c',
      'user.email=test@example.com',
      '-c',
      'commit.gpgsign=false',
      ...args,
    );
  await git('init');
  await git('add', '--all');
  await git('commit', '--message=The work tree');
});
afterAll(() => sandbox.close());

async function expectWorkingCommand(tutti) {
  expect(await run(tutti, '--version')).toMatch(/^\d+\.\d+\.\d+\n$/);
  expect(await run(tutti, 'crds', '--controllers=dask')).toContain('name: clusters.dask.charmtx.com');
}

test(
  'a library packs in a fresh clone, before those that it needs are built',
  async () => {
    const packed = await run('sh', '-c', 'cd "$0" && npm pack --workspace @tutti/podgroup --json', clone);
    expect(JSON.parse(packed)[0].files.map(({ path }) => path)).toEqual(
      expect.arrayContaining(['dist/index.js', 'dist/index.d.ts']),
    );
  },
  INSTALL_MS,
);

test(
  'a tarball packed in that clone installs a command that needs nothing else',
  async () => {
    const tarball = (await run('sh', '-c', 'cd "$0" && npm pack --silent', clone)).trim();
    await run('npm', 'install', '--global', `--prefix=${at('from-tarball')}`, join(clone, tarball));
    await expectWorkingCommand(at('from-tarball/bin/tutti'));
    expect(readdirSync(at('from-tarball/lib/node_modules/tutti'), { recursive: true }).sort()).toEqual([
      'LICENSE',
      'README.md',
      'dist',
      'dist/tutti-agent.mjs',
      'dist/tutti-certificate.mjs',
      'dist/tutti-plan.mjs',
      'dist/tutti.mjs',
      'package.json',
    ]);
  },
  INSTALL_MS,
);

test(
  'a git URL installs the command into a project',
  async () => {
    mkdirSync(at('project'));
    writeFileSync(at('project/package.json'), '{}');
    await run('sh', '-c', 'cd project && npm install "$0"', gitUrl);
    await expectWorkingCommand(at('project/node_modules/.bin/tutti'));
  },
  INSTALL_MS,
);

test(
  'a git URL installs it globally with --install-links, and says so rather than leave a dead link',
  async () => {
    const install = (...flags) =>
      run('npm', 'install', '--global', `--prefix=${at('from-git')}`, ...flags, gitUrl);
    await expect(install()).rejects.toThrow('add --install-links');
    await install('--install-links');
    await expectWorkingCommand(at('from-git/bin/tutti'));
  },
  INSTALL_MS,
);
