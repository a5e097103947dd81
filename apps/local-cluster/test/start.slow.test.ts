import { once } from 'node:events';
import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import {
  type Child,
  ensureBinaries,
  eventually,
  processesMentioning,
  repositoryPath,
  Sandbox,
} from '@tutti/testing';

let sandbox: Sandbox;
let temp: string;
let home: string;
let decoy: Server;
let decoyConnections: number;
let env: NodeJS.ProcessEnv;

// The user's own kubeconfig, in both usual places, leads to a server that counts its visitors.
beforeEach(async () => {
  sandbox = new Sandbox();
  temp = join(sandbox.folder, 'temp with a space');
  home = join(sandbox.folder, 'home');
  mkdirSync(temp);
  mkdirSync(join(home, '.kube'), { recursive: true });
  decoyConnections = 0;
  decoy = createServer((socket) => {
    decoyConnections++;
    socket.destroy();
  }).listen(0, '127.0.0.1');
  await once(decoy, 'listening');
  const kubeconfig = JSON.stringify({
    'current-context': 'mine',
    contexts: [{ name: 'mine', context: { cluster: 'mine', user: 'mine' } }],
    clusters: [
      { name: 'mine', cluster: { server: `https://127.0.0.1:${(decoy.address() as AddressInfo).port}` } },
    ],
    users: [{ name: 'mine', user: { token: 'mine' } }],
  });
  writeFileSync(join(home, '.kube', 'config'), kubeconfig);
  writeFileSync(join(home, '.kube', 'kuberc'), 'not: [valid');
  env = {
    ...process.env,
    HOME: home,
    TMPDIR: temp,
    KUBECONFIG: join(home, '.kube', 'config'),
    TUTTI_TOOLS_DIR: join((await ensureBinaries()).etcd, '..'),
    TSX_DISABLE_CACHE: '1',
  };
});

afterEach(async () => {
  decoy.close();
  await sandbox.close();
});

function start(...args: string[]): Child {
  const loader = repositoryPath('node_modules/tsx/dist/loader.mjs');
  return sandbox.spawn(
    process.execPath,
    ['--import', loader, repositoryPath('apps/local-cluster/src/main.ts'), ...args],
    { env },
  );
}

/** As a terminal does it: to the whole process group. */
function pressCtrlC(app: Child): void {
  process.kill(-app.process.pid!, 'SIGINT');
}

function expectNoTrace(): void {
  expect(processesMentioning(temp)).toEqual([]);
  expect(readdirSync(temp).filter((name) => name.startsWith('tutti-'))).toEqual([]);
  expect(readdirSync(home, { recursive: true }).sort()).toEqual(['.kube', '.kube/config', '.kube/kuberc']);
  expect(decoyConnections).toBe(0);
}

test('--once exits 0 when all four examples are Ready', async () => {
  const app = start('--once');
  expect({ ...(await app.exited), output: app.output }).toMatchObject({ code: 0 });
  expect(app.output).toMatch(/simulated.*none ever runs on this machine/s);
  for (const kind of ['Cluster', 'PodGroup', 'DSWorker', 'RuntimeTaskGroup']) {
    expect(app.output).toMatch(new RegExp(`^  ${kind} \\S+ +Ready\\b`, 'm'));
  }
  expectNoTrace();
});

test('the printed lines work in a shell without kubectl, and Ctrl-C leaves nothing', async () => {
  const app = start();
  await app.waitUntil(() => expect(app.output).toContain('Press Ctrl-C'));

  const metrics = await fetch(/Metrics: +(\S+)/.exec(app.output)![1]!);
  expect(await metrics.text()).toContain('controller_runtime_reconcile_total');

  const lines = app.output.match(/^ {2}(export|kubectl|node) .*/gm)!;
  const paste = (script: string[]): Promise<string> =>
    sandbox.run('/bin/sh', ['-ec', script.join('\n')], { env: { HOME: sandbox.folder, PATH: temp } });
  symlinkSync(process.execPath, join(temp, 'node'));
  expect(await paste(lines)).toMatch(/True.*scaled.*Leading.*Running.*Scheduled/s);
  await eventually(async () => {
    const owners = await paste([
      lines[0]!,
      'kubectl get -A pods -o "jsonpath={.items[*].metadata.ownerReferences[0].kind}"',
    ]);
    for (const kind of ['Cluster', 'DSWorker'])
      expect(owners.split(' ').filter((owner) => owner === kind)).toHaveLength(5);
  });

  pressCtrlC(app);
  expect((await app.exited).code).toBe(0);
  expectNoTrace();
});

test.each([
  ['the API server starts', () => processesMentioning(temp).join(), 'kube-apiserver --'],
  ['the examples are applied', (app: Child) => app.output, 'Applying'],
])('Ctrl-C while %s leaves nothing', async (_, observe, sign) => {
  const app = start('--once');
  await app.waitUntil(() => expect(observe(app)).toContain(sign));
  pressCtrlC(app);
  expect((await app.exited).code).toBe(130);
  expect(app.output).toMatch(/\nInterrupted\.\n$/);
  expectNoTrace();
});

test('missing binaries give one message and no stack trace', async () => {
  env.TUTTI_TOOLS_DIR = home;
  const app = start('--once');
  expect((await app.exited).code).toBe(1);
  expect(app.output).toMatch(/has no executable etcd, .* unset TUTTI_TOOLS_DIR\.\n$/);
});

test('--help explains itself, and an unknown flag starts nothing', async () => {
  const [help, typo] = [start('--help'), start('--onec')];
  expect([(await help.exited).code, (await typo.exited).code]).toEqual([0, 1]);
  expect(help.output).toContain('--once');
  expect(typo.output).toContain("unknown option '--onec'");
  expectNoTrace();
});
