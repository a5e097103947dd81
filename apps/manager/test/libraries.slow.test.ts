import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { ConfigMaps, Leases } from '@tutti/kube';
import { eventually, RELEASES, repositoryPath, Sandbox, startTestCluster } from '@tutti/testing';
import { createGroup, expectReady, expectReconciled } from './fixtures.ts';
import { userEnvironment } from './user-environment.ts';

const INSTALL_MS = 600_000;

const json = (path) => JSON.parse(readFileSync(path, 'utf8'));
const guide = readFileSync(repositoryPath('docs/library.md'), 'utf8');

/** The code block that follows the guide's mention of a file. */
function fileInGuide(name) {
  const [, text] = guide.slice(guide.indexOf(`\`${name}\``)).match(/^```\w+\n([^]*?)^```/m);
  return text;
}

const LIBRARIES = Object.keys(json(repositoryPath('tsconfig.base.json')).compilerOptions.paths);
const Notices = {
  group: 'example.com',
  version: 'v1alpha1',
  kind: 'Notice',
  plural: 'notices',
  namespaced: true,
};
const ACCOUNT = { namespace: 'notices', name: 'manager' };
const LEASE = { namespace: 'notices', name: 'notice' };

/** The default ports may be taken on this machine. This reports each that is asked for, and takes a free one. */
const FREE_PORTS = `
import { Server } from 'node:http';
const { listen } = Server.prototype;
Server.prototype.listen = function ({ port }) {
  console.log('asked for port ' + port);
  return listen.call(this, { host: '127.0.0.1', port: 0 });
};`;

/** Never exits the process, so it ends only if the manager leaves nothing behind. Closing stdin stops the manager. */
const HOST = `
import { createManager } from '@tutti/runtime';
import { options } from './dist/options.js';
const manager = await createManager({ ...options, ...JSON.parse(process.argv[2]) });
process.stdin.on('end', () => manager.stop()).resume();
const running = manager.start(new AbortController().signal);
console.log('signal handlers: ' + process.listenerCount('SIGTERM'));
await running.then(() => console.log('resolved'), (error) => console.log('rejected with ' + error));
process.stdin.destroy();`;

const sandbox = new Sandbox();
const at = (...parts) => join(sandbox.folder, 'project', ...parts);
const inProject = (env = {}) => ({ cwd: at(), env: { ...userEnvironment, ...env } });
const node = (...args) => sandbox.run(process.execPath, args, inProject());
const start = (kubeconfig, ...args) =>
  sandbox.spawn(
    process.execPath,
    ['--import=./free-ports.mjs', ...args],
    inProject({ KUBECONFIG: kubeconfig }),
  );
const filesOf = (library) =>
  readdirSync(at('node_modules', library), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name).slice(at('node_modules', library).length + 1))
    .filter((path) => !path.startsWith('node_modules/'));

let cluster;
const apply = (manifests) => cluster.kubectl(['apply', '--server-side', '-f', '-'], manifests);
const logged = (child, text) => child.waitUntil(() => expect(child.output).toContain(text));
/** Fails, rather than hang, if something keeps the process alive. */
const endsByItself = (child) =>
  eventually(() => expect([child.ended.aborted, child.process.exitCode]).toEqual([true, 0]));
const refusedTo = ({ namespace, name }) =>
  cluster.audit.forbidden({ user: `system:serviceaccount:${namespace}:${name}` });

async function expectPublished(namespace, name) {
  const metadata = { namespace, name };
  await cluster.client.create(Notices, { metadata, spec: { message: 'Hello', loud: true } });
  await expectReady(cluster, Notices, { metadata });
  expect((await cluster.client.get(ConfigMaps, metadata)).data).toEqual({ text: 'HELLO' });
}

beforeAll(async () => {
  const tarballs = join(sandbox.folder, 'tarballs');
  mkdirSync(tarballs);
  await sandbox.run(
    'npm',
    ['pack', `--pack-destination=${tarballs}`, ...LIBRARIES.map((name) => `--workspace=${name}`)],
    { cwd: repositoryPath(), env: userEnvironment },
  );

  // The outside controller is the one in docs/write-a-controller.md.
  cpSync(repositoryPath('libs/controllers/notice/src'), at('src/notice'), { recursive: true });
  for (const name of ['tsconfig.json', 'podgroup.mjs', 'src/options.ts', 'src/main.ts', 'src/manifests.ts']) {
    mkdirSync(dirname(at(name)), { recursive: true });
    writeFileSync(at(name), fileInGuide(name));
  }
  // And the one that the released guide taught, to the letter.
  const released = await sandbox.run('git', ['show', `${RELEASES[0]}:docs/write-a-controller.md`], {
    cwd: repositoryPath(),
  });
  const blocks = [...released.matchAll(/^```ts\n([^]*?)^```/gm)].map(([, text]) => text);
  mkdirSync(at('src/released'));
  ['kind', 'reconciler', 'index'].forEach((name, index) =>
    writeFileSync(at(`src/released/${name}.ts`), blocks[index]),
  );
  writeFileSync(
    at('released.mjs'),
    HOST.replace(
      '...options,',
      "...options, controllers: [(await import('./dist/released/index.js')).notice],",
    ),
  );
  writeFileSync(at('free-ports.mjs'), FREE_PORTS);
  writeFileSync(at('host.mjs'), HOST);
  writeFileSync(at('package.json'), '{ "type": "module" }');
  const packed = readdirSync(tarballs).map((name) => join(tarballs, name));
  await sandbox.run('npm', ['install', ...packed], inProject());
  // The guide skips the check of libraries for speed. Here it finds declarations that refer to nothing.
  await node(repositoryPath('node_modules/typescript/bin/tsc'), '--skipLibCheck', 'false');

  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await cluster.createNamespace(ACCOUNT.namespace);
  await apply(await node('dist/manifests.js'));
  await cluster.kubectl(['wait', '--for=condition=Established', 'crd/notices.example.com']);
}, INSTALL_MS);
afterAll(async () => {
  await sandbox.close();
  await cluster?.stop();
});

test('every package that is not private is among the libraries', () => {
  const manifests = Object.entries(json(repositoryPath('package-lock.json')).packages)
    .filter(([, { link }]) => link)
    .map(([, { resolved }]) => json(repositoryPath(resolved, 'package.json')));
  const published = manifests.filter((manifest) => !manifest.private).map(({ name }) => name);
  expect(published.sort()).toEqual([...LIBRARIES].sort());
});

describe.each(LIBRARIES)('%s', (library) => {
  test('holds JavaScript, declarations and its licence, and no test', () => {
    const files = filesOf(library);
    expect(files).toEqual(expect.arrayContaining(['LICENSE', 'dist/index.js', 'dist/index.d.ts']));
    expect(files.filter((path) => !/^(LICENSE|package\.json|dist\/.*\.(js|d\.ts))$/.test(path))).toEqual([]);
    expect(files.filter((path) => /\btests?\b/.test(path))).toEqual([]);
    expect(json(at('node_modules', library, 'package.json'))).toMatchObject({
      version: json(repositoryPath('package.json')).version,
      license: 'Apache-2.0',
    });
  });

  // Running it would not show one that is missing here and that another library happens to bring.
  test('declares every package that its code and declarations import', () => {
    const { dependencies, peerDependencies } = json(at('node_modules', library, 'package.json'));
    const imported = filesOf(library)
      .filter((path) => path.startsWith('dist/'))
      .flatMap((path) => [
        ...readFileSync(at('node_modules', library, path), 'utf8').matchAll(
          /(?:^(?:import|export|\})[^'"\n]* from |^import |\bimport\(|require\()['"]([^.'"][^'"]*)['"]/gm,
        ),
      ])
      .map(([, specifier]) => specifier)
      .filter((specifier) => !isBuiltin(specifier))
      .map((specifier) => specifier.match(/^(@[^/]+\/)?[^/]+/)[0]);
    expect(imported).not.toEqual([]);
    const declared = { ...dependencies, ...peerDependencies };
    expect([...new Set(imported)].filter((name) => !(name in declared))).toEqual([]);
  });

  test('loads by itself under plain Node', async () => {
    const program = `console.log(Object.keys(await import('${library}')).length > 0)`;
    expect(await node('--input-type=module', '--eval', program)).toBe('true\n');
  });
});

test('the libraries and the project share one tsyringe and one zod', () => {
  const installed = Object.keys(json(at('package-lock.json')).packages);
  expect(installed.filter((path) => /node_modules\/(tsyringe|zod)$/.test(path))).toEqual([
    'node_modules/tsyringe',
    'node_modules/zod',
  ]);
});

test("the guide's four lines run a controller with the defaults, until SIGTERM", async () => {
  const manager = start(await cluster.serviceAccountKubeconfig(), 'podgroup.mjs');
  await logged(manager, 'Started reconciling');
  await expectReconciled(cluster, await createGroup(cluster, 'default', 'gang'));
  expect(manager.output.match(/asked for port \d+/g)).toEqual(['asked for port 8080', 'asked for port 8081']);
  manager.signal('SIGTERM');
  await endsByItself(manager);
});

describe('an outside controller', () => {
  const host = async (options, account = ACCOUNT) =>
    start(await cluster.serviceAccountKubeconfig(account), 'host.mjs', JSON.stringify(options));

  test('runs under the CRD and the roles that it printed, and releases its lease at SIGINT', async () => {
    const manager = start(await cluster.serviceAccountKubeconfig(ACCOUNT), 'dist/main.js');
    await logged(manager, 'Became the leader');
    await expectPublished('default', 'hello');
    manager.signal('SIGINT');
    await endsByItself(manager);
    expect((await cluster.client.get(Leases, LEASE)).spec.holderIdentity).toBe('');
    expect(await refusedTo(ACCOUNT)).toEqual([]);
  });

  test('as the released guide wrote it, still runs under the same roles', async () => {
    const kubeconfig = await cluster.serviceAccountKubeconfig(ACCOUNT);
    const manager = start(kubeconfig, 'released.mjs', '{ "leaderElect": false }');
    await logged(manager, 'Started reconciling');
    await expectPublished('default', 'released');
    const key = { namespace: 'default', name: 'released' };
    await cluster.client.patch(Notices, key, { spec: { loud: false } });
    await eventually(async () =>
      expect((await cluster.client.get(ConfigMaps, key)).data).toEqual({ text: 'Hello' }),
    );
    // Only the released reconciler says this.
    expect((await cluster.client.get(Notices, key)).status.conditions).toMatchObject([
      { message: 'The ConfigMap is current' },
    ]);
    manager.process.stdin.end();
    await endsByItself(manager);
    expect(await refusedTo(ACCOUNT)).toEqual([]);
  });

  test('with roles for one namespace, runs there until stop(), and is refused the whole cluster', async () => {
    const namespace = await cluster.createNamespace();
    const account = { namespace, name: 'manager' };
    const scope = { namespaces: [namespace], leaderElect: false };
    const print = `import { rbacOf, toYaml } from '@tutti/runtime';
      import { options } from './dist/options.js';
      console.log(toYaml(rbacOf({ ...options, ...${JSON.stringify(scope)} }, ${JSON.stringify(account)})));`;
    await apply(await node('--input-type=module', '--eval', print));

    const manager = await host(scope, account);
    await logged(manager, 'Started reconciling');
    await expectPublished(namespace, 'hello');
    manager.process.stdin.end();
    await endsByItself(manager);
    expect(manager.output).toMatch(/^signal handlers: 0$[^]*^resolved$/m);
    expect(await refusedTo(account)).toEqual([]);

    const greedy = await host({ leaderElect: false }, account);
    await endsByItself(greedy);
    expect(greedy.output).toMatch(
      /^rejected with FatalError: missing permissions: .*watch notices\.example\.com.*rbacOf\(\).*`controllers`$/m,
    );
  });

  test('stops while it stands by, and hears of a lost lease as a rejection', async () => {
    const leader = await host({});
    await logged(leader, 'Started reconciling');
    const standby = await host({});
    await logged(standby, 'Standing by');
    standby.process.stdin.end();
    await endsByItself(standby);
    expect(standby.output).toMatch(/^resolved$/m);

    await cluster.client.patch(Leases, LEASE, { spec: { holderIdentity: 'another' } });
    await endsByItself(leader);
    expect(leader.output).toContain(
      'rejected with FatalError: lost the lease notices/notice: it is now held by another',
    );
  });
});
