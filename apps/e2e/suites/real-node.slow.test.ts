// The life of the real-node cluster is the subject here, so these tests boot clusters of their own.
import { chmodSync, mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect } from '@jest/globals';
import { type Child, processesMentioning, Sandbox } from '@tutti/testing';
import { builtInTest, SLOW } from '../src/index.ts';
import { Footprint, hostSettings, startApp } from '../src/programs.ts';

const NEEDS = 'root on this machine';
const USER = '65534';

let sandbox: Sandbox;
let temp: string;
let settings: string[];

beforeEach(() => {
  sandbox = new Sandbox();
  temp = mkdtempSync(join(sandbox.folder, 'with a space '));
  for (const folder of [sandbox.folder, temp]) chmodSync(folder, 0o755);
  settings = hostSettings();
});

afterEach(async () => {
  await sandbox.close();
  expect(hostSettings()).toEqual(settings);
});

function start(...args: string[]): Child {
  return startApp(sandbox, 'local-cluster', ['--real-node', ...args], {
    TMPDIR: temp,
    SUDO_UID: USER,
    SUDO_GID: USER,
  });
}

const waitForOutput = (app: Child, text: string) =>
  app.waitUntil(() => expect(app.output).toContain(text), SLOW.timeout);

builtInTest(
  "npm start -- --real-node prints lines that work in the user's shell, and SIGKILL leaves nothing",
  NEEDS,
  async () => {
    const app = start();
    await waitForOutput(app, 'Press Ctrl-C');

    const lines = app.output.match(/^ {2}(export|kubectl) .*/gm)!.join('\n');
    const asUser = [`--reuid=${USER}`, `--regid=${USER}`, '--clear-groups', '/bin/sh', '-ec', lines];
    const output = await sandbox.run('setpriv', asUser, { env: { HOME: temp, PATH: '/usr/bin:/bin' } });
    expect(output).toMatch(/True.*scaled.*Running.*Sum: 5050.*"level":"info"/s);

    const footprint = new Footprint(temp);
    expect(footprint.processes().join()).toMatch(/dask worker/);
    expect(footprint.cgroups()).not.toEqual([]);
    await app.kill();
    await footprint.expectGone();
  },
);

builtInTest('--once exits 0 when real pods are Ready, and leaves nothing', NEEDS, async () => {
  const app = start('--once');
  await waitForOutput(app, 'Applying');
  const footprint = new Footprint(temp);
  expect({ ...(await app.exited), output: app.output }).toMatchObject({ code: 0 });
  for (const kind of ['Cluster', 'PodGroup'])
    expect(app.output).toMatch(new RegExp(`^  ${kind} \\S+ +Ready\\b`, 'm'));
  await footprint.expectGone();
});

builtInTest('Ctrl-C during the boot of npm run test:e2e leaves nothing', NEEDS, async () => {
  const app = startApp(sandbox, 'e2e', ['suites/podgroup'], { TMPDIR: temp });
  await app.waitUntil(() => expect(processesMentioning(temp).join()).toContain('kube-apiserver --'));
  const footprint = new Footprint(temp);
  process.kill(-app.process.pid!, 'SIGINT');
  expect((await app.exited).code).toBe(130);
  expect(app.output).toMatch(/\nInterrupted\.\n$/);
  await footprint.expectGone();
});

builtInTest("the cluster's network has no route to the outside", NEEDS, async () => {
  const routes = readFileSync('/proc/net/route', 'utf8').trim().split('\n').slice(1);
  expect(routes.filter((route) => route.startsWith('node0'))).not.toEqual([]);
  expect(routes.filter((route) => route.split('\t')[1] === '00000000')).toEqual([]);
});
