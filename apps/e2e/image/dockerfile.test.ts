import { createHash } from 'node:crypto';
import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import {
  buildDockerfile,
  type BuiltImage,
  type Child,
  readFinalStage,
  repositoryPath,
  Sandbox,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';

const sandbox = new Sandbox();
const shared = join(sandbox.folder, 'shared');
let image: BuiltImage;
let cluster: TestCluster;

beforeAll(async () => {
  image = await buildDockerfile(sandbox);
  cluster = await startTestCluster({ values: { 'metrics.secure.enabled': true } });
  mkdirSync(shared);
  chmodSync(shared, 0o777);
});
afterAll(async () => {
  await sandbox.close();
  await cluster?.stop();
});

/** Evaluates an expression in a container of the image. */
async function evaluate(expression: string): Promise<unknown> {
  const command = ['node', '--print', `JSON.stringify(${expression})`];
  return JSON.parse(await image.buildah.runIn(image.container, command));
}

/** Runs the image's own entry point, with a copy of a kubeconfig that its user can read. */
async function start(kubeconfig: string, args: string[]): Promise<Child> {
  const file = join(shared, 'kubeconfig');
  writeFileSync(file, await cluster.kubectl(['config', 'view', '--flatten', `--kubeconfig=${kubeconfig}`]));
  chmodSync(file, 0o644);
  const command = [...image.config.Entrypoint!, ...args, '--kubeconfig=/shared/kubeconfig'];
  return image.buildah.spawnIn(image.container, command, [`${shared}:/shared`]);
}

test('it has the settings that the end-to-end image is given', () => {
  const { config } = readFinalStage(readFileSync(repositoryPath('deploy/Dockerfile'), 'utf8'));
  expect(image.config).toMatchObject({ ...config, Env: expect.arrayContaining(config.Env!) });
});

test('it runs Node 24 as its own user, who cannot change the program', async () => {
  expect(await evaluate('[process.version, process.getuid(), process.getgid(), process.cwd()]')).toEqual([
    expect.stringMatching(/^v24\./),
    65532,
    65532,
    '/app',
  ]);
  for (const path of ['/app/tutti.mjs', '/app/new'])
    await expect(evaluate(`fs.appendFileSync("${path}", "")`)).rejects.toThrow('EACCES');
});

test('it holds the licence and the very bundles that the other tests run, and nothing of the build', async () => {
  const digestOf = (path: string) => createHash('sha256').update(readFileSync(path)).digest('hex');
  const bundles = readdirSync(repositoryPath('dist')).map((name) => [
    name,
    digestOf(repositoryPath('dist', name)),
  ]);
  const inImage = await evaluate(`Object.fromEntries(fs.readdirSync("/app").map((name) =>
    [name, crypto.createHash("sha256").update(fs.readFileSync(name)).digest("hex")]))`);
  expect(inImage).toEqual({ ...Object.fromEntries(bundles), LICENSE: digestOf(repositoryPath('LICENSE')) });
  expect(await evaluate('["/src", "/root/.npmrc", "/bin/sh"].filter(fs.existsSync)')).toEqual([]);
});

test('its manager serves secure metrics, and makes an example Ready', async () => {
  const manager = await start(await cluster.serviceAccountKubeconfig(), [
    ...['--metrics-secure', '--metrics-bind-address=127.0.0.1:0', '--health-probe-bind-address=0'],
    '--controllers=podgroup',
  ]);
  await manager.waitForOutput(/"server":"metrics".*"secure":true/);
  await cluster.kubectl(['apply', '--filename', repositoryPath('deploy/examples/podgroup.yaml')]);
  const isReady = ['wait', 'podgroups.scheduling.x-k8s.io/trio', '--for=condition=Ready', '--timeout=0'];
  await manager.waitUntil(() => cluster.kubectl(isReady));
  await manager.kill();
});

test('its agent loads its commands, and runs one', async () => {
  const task = {
    apiVersion: 'operator.kubeadm.x-k8s.io/v1alpha1',
    kind: 'RuntimeTask',
    metadata: { name: 'work' },
    spec: { nodeName: 'node-1', commands: [{ pass: {} }] },
  };
  const attempt = {
    id: 'first',
    number: 1,
    command: 'wait',
    arguments: { seconds: 0 },
    timeoutSeconds: 600,
    issueTime: '2026-01-01T00:00:00Z',
  };
  await cluster.kubectl(['create', '--filename=-'], JSON.stringify(task));
  const patch = `--patch=${JSON.stringify({ status: { attempt } })}`;
  await cluster.kubectl(['patch', 'runtimetask/work', '--subresource=status', '--type=merge', patch]);
  const agent = await start(cluster.kubeconfig, [
    ...['agent', '--node=node-1', '--task=work', '--mirror=http://mirror.invalid'],
    ...['--host-root=/shared/root', '--journal=/shared/journal'],
  ]);
  const result = ['get', 'runtimetask/work', '--output=jsonpath={.status.report.result}'];
  await agent.waitUntil(async () => expect(await cluster.kubectl(result)).toBe('Succeeded'));
});
