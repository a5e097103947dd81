import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { repositoryPath, Sandbox } from '@tutti/testing';

// Each installation runs `npm ci` in a clone of its own.
const INSTALL_MS = 600_000;

const sandbox = new Sandbox();
const at = (...parts) => join(sandbox.folder, ...parts);
const clone = at('clone');
const gitUrl = `git+${pathToFileURL(clone)}`;

/** As from a user's shell, without the settings and the PATH entries that `npm test` passes down. */
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_(cache|registry)$)|NODE_ENV$|TUTTI_|GIT_)/.test(name),
    ),
  ),
  PATH: process.env.PATH.split(':')
    .filter((folder) => !folder.includes('node_modules'))
    .join(':'),
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
};
const run = (command, ...args) => sandbox.run(command, args, { env });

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
  'a tarball packed in a fresh clone installs a command that needs nothing else',
  async () => {
    const tarball = (await run('sh', '-c', 'cd "$0" && npm pack --silent', clone)).trim();
    await run('npm', 'install', '--global', `--prefix=${at('from-tarball')}`, join(clone, tarball));
    await expectWorkingCommand(at('from-tarball/bin/tutti'));
    expect(readdirSync(at('from-tarball/lib/node_modules/tutti'), { recursive: true }).sort()).toEqual([
      'LICENSE',
      'README.md',
      'dist',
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
