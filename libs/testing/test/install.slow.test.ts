import { createHash } from 'node:crypto';
import { once } from 'node:events';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { createServer, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { basename, dirname, join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test } from '@jest/globals';
import { create } from 'tar';
import {
  type Binaries,
  ensureBinaries,
  ensureDask,
  eventually,
  repositoryPath,
  Sandbox,
} from '../src/index.ts';
import { BINARY_NAMES } from '../src/tools/binaries.ts';
import { releases } from '../src/tools/downloads.ts';

let sandbox: Sandbox;
let server: Server;
let env: NodeJS.ProcessEnv;
let files: Map<string, Buffer | ((response: ServerResponse) => void)>;
let requested: string[];
let progress: string[];

const LINUX = { platform: 'linux', arch: process.arch };
const inSandbox = (...parts: string[]): string => join(sandbox.folder, ...parts);
const cacheEntries = (): string[] => readdirSync(inSandbox('cache', 'tutti'));
const install = (extra: NodeJS.ProcessEnv = {}, signal?: AbortSignal): Promise<Binaries> =>
  ensureBinaries({ env: { ...env, ...extra }, progress: (line) => progress.push(line), signal });
const urlOf = (binary: string): string =>
  releases('1.34.3', env, LINUX).find((one) => one.binary === binary)!.url;

function writeProgram(path: string, body: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, `#!/bin/sh\nPATH=/usr/bin:/bin\n${body}\n`, { mode: 0o755 });
}

/** Serves small programs in the layout and checksum format of each maker. */
function publish(version: string): void {
  for (const { binary, url, checksumUrl, member } of releases(version, env, LINUX)) {
    const program = inSandbox('source', member ?? binary);
    writeProgram(program, `echo ${binary}`);
    if (member)
      create({ sync: true, gzip: true, cwd: inSandbox('source'), file: `${program}.tgz` }, [member]);
    const content = readFileSync(member ? `${program}.tgz` : program);
    const digest = createHash('sha256').update(content).digest('hex');
    const list = `${'0'.repeat(64)}  another.tar.gz\n${digest}  ${basename(url)}\n`;
    files.set(url, content).set(checksumUrl, Buffer.from(member ? list : digest));
  }
}

beforeEach(async () => {
  sandbox = new Sandbox();
  [files, requested, progress] = [new Map(), [], []];
  server = createServer((request, response) => {
    requested.push(base + request.url);
    const file = files.get(base + request.url);
    if (typeof file === 'function') file(response);
    else response.writeHead(file ? 200 : 404).end(file);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const base = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  env = {
    PATH: inSandbox('path'),
    XDG_CACHE_HOME: inSandbox('cache'),
    TUTTI_KUBERNETES_URL: `${base}/kubernetes`,
    TUTTI_ETCD_URL: `${base}/etcd/`,
    TUTTI_HELM_URL: `${base}/helm`,
  };
});

afterEach(async () => {
  server.close().closeAllConnections();
  await sandbox.close();
});

describe('a named folder', () => {
  test('is used as it is', async () => {
    for (const name of BINARY_NAMES) writeProgram(inSandbox('tools', name), '');
    expect((await install({ TUTTI_TOOLS_DIR: inSandbox('tools') })).helm).toBe(inSandbox('tools', 'helm'));
    expect(existsSync(inSandbox('cache'))).toBe(false);
  });

  test('gives one error for all that it lacks', async () => {
    for (const name of BINARY_NAMES.slice(1, -1)) writeProgram(inSandbox('tools', name), '');
    await expect(install({ TUTTI_TOOLS_DIR: inSandbox('tools') })).rejects.toThrow(
      /no executable etcd, helm\. /,
    );
    expect(requested).toEqual([]);
  });
});

describe('a conda tool', () => {
  test.each(['micromamba', 'mamba', 'conda'])('%s is asked for conda-forge alone', async (tool) => {
    writeProgram(
      inSandbox('path', tool),
      `echo "$@" >"${inSandbox('args')}"; mkdir -p "$4/bin"; cd "$4/bin"; touch ${BINARY_NAMES.join(' ')}; chmod +x *`,
    );
    await install({ TUTTI_KUBERNETES_VERSION: 'v1.33.4' });
    expect(readFileSync(inSandbox('args'), 'utf8')).toContain(
      '--override-channels --channel conda-forge kubernetes-server=1.33.4 kubernetes-client=1.33.4',
    );
    expect(requested).toEqual([]);
  });

  test('that fails has its output shown and leaves nothing', async () => {
    writeProgram(inSandbox('path', 'conda'), 'echo nothing provides etcd >&2; exit 1');
    await expect(install()).rejects.toThrow(/nothing provides etcd\n.*TUTTI_NO_CONDA/);
    expect(cacheEntries()).toEqual([]);
  });
});

test('a version that is none is refused', async () => {
  await expect(install({ TUTTI_KUBERNETES_VERSION: '../1' })).rejects.toThrow(/expected a version like/);
});

test('a platform without releases is told what to do', () => {
  expect(() => releases('1.34.3', env, { platform: 'darwin', arch: 'arm64' })).toThrow(/Install micromamba/);
});

(process.platform === 'linux' ? describe : describe.skip)("the makers' downloads", () => {
  beforeEach(() => publish('1.34.3'));

  test('are installed once, with progress', async () => {
    const binaries = await install();
    for (const name of BINARY_NAMES) expect(await sandbox.run(binaries[name], [])).toBe(`${name}\n`);
    expect(progress.filter((line) => line.startsWith('Downloading'))).toHaveLength(6);

    requested = [];
    expect(await install()).toEqual(binaries);
    expect(requested).toEqual([]);
  });

  test('are used in place of a conda tool when that is turned off', async () => {
    writeProgram(inSandbox('path', 'conda'), 'exit 1');
    await install({ TUTTI_NO_CONDA: '1' });
    expect(requested).toContain(urlOf('etcd'));
  });

  const truncated = (response: ServerResponse): void => {
    response.writeHead(200, { 'content-length': 1000 }).write('half', () => response.destroy());
  };

  test.each([
    ['a wrong checksum', 'kubectl', '', Buffer.from('other'), /kubectl has the SHA-256 \w+, but its makers/],
    ['a wrong archive', 'etcd', '', Buffer.from('other'), /tar\.gz has the SHA-256/],
    ['a truncated download', 'helm', '', truncated, /Could not download .*helm/],
    ['a page in place of a checksum', 'kubectl', '.sha256', Buffer.from('<html>'), /holds no SHA-256/],
    [
      'a missing file',
      'kubectl',
      '',
      (response: ServerResponse) => void response.writeHead(404).end(),
      /HTTP 404/,
    ],
  ])('%s installs nothing, and the next run recovers', async (_, binary, suffix, content, message) => {
    files.set(urlOf(binary) + suffix, content);
    await expect(install()).rejects.toThrow(message);
    expect(cacheEntries()).toEqual([]);

    publish('1.34.3');
    expect(await sandbox.run((await install()).helm, [])).toBe('helm\n');
  });

  test('two installs at once end up with the same single copy', async () => {
    const [first, second] = await Promise.all([install(), install()]);
    expect(first).toEqual(second);
    expect(await sandbox.run(first.etcd, [])).toBe('etcd\n');
    expect(cacheEntries()).toEqual([expect.any(String), expect.stringMatching(/\.\w{6}$/)]);
  });

  test('an entry whose folder was deleted is installed again', async () => {
    rmSync(realpathSync(join((await install()).etcd, '../../..')), { recursive: true });
    expect(await sandbox.run((await install()).etcd, [])).toBe('etcd\n');
  });

  test('an install that is abandoned leaves nothing', async () => {
    const controller = new AbortController();
    files.set(urlOf('helm'), () => controller.abort());
    await expect(install({}, controller.signal)).rejects.toThrow(/abort/);
    expect(cacheEntries()).toEqual([]);
  });

  test('an install that is killed leaves nothing', async () => {
    files.set(urlOf('helm'), (response) => response.write('half'));
    const installer = sandbox.spawn(
      process.execPath,
      [
        '--import',
        repositoryPath('node_modules/tsx/dist/loader.mjs'),
        repositoryPath('libs/testing/src/install.ts'),
      ],
      { env },
    );
    await installer.waitUntil(() => expect(requested).toContain(urlOf('helm')));
    expect(cacheEntries()).toHaveLength(1);
    await installer.kill();
    await eventually(() => expect(cacheEntries()).toEqual([]));
  });
});

describe('Dask', () => {
  test('the installed Python has it', async () => {
    const version = await sandbox.run(await ensureDask(), [
      '-c',
      'import distributed; print(distributed.__version__)',
    ]);
    expect(version).toMatch(/^20\d\d\./);
  });

  test('a named Python is used, and must exist', async () => {
    writeProgram(inSandbox('path', 'mine'), '');
    expect(await ensureDask({ env: { ...env, TUTTI_DASK_PYTHON: 'mine' } })).toBe(inSandbox('path', 'mine'));
    await expect(ensureDask({ env: { ...env, TUTTI_DASK_PYTHON: 'other' } })).rejects.toThrow(
      /not an executable/,
    );
  });

  test('without a conda tool, pip fills a virtual environment', async () => {
    writeProgram(
      inSandbox('path', 'python3'),
      `echo "$@" >>"${inSandbox('args')}"; if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; fi`,
    );
    expect(existsSync(await ensureDask({ env, progress: () => undefined }))).toBe(true);
    expect(readFileSync(inSandbox('args'), 'utf8')).toMatch(/^-m venv .*\n-m pip install .*distributed\n/);
  });

  test('with no Python at all, the error names the choices', async () => {
    await expect(ensureDask({ env })).rejects.toThrow(/micromamba, mamba, conda or python3/);
  });
});
