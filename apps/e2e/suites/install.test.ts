import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import {
  buildPod,
  bundlePath,
  CONTROLLERS,
  eventually,
  readFinalStage,
  RELEASE,
  RELEASE_NAMESPACE,
  repositoryPath,
} from '@tutti/testing';
import { builtInTest, isReady, useCluster } from '../src/index.ts';

const cluster = useCluster();
const stage = readFinalStage(readFileSync(repositoryPath('deploy/Dockerfile'), 'utf8'));

beforeAll(() => cluster.installChart({ controllers: CONTROLLERS }));

/** Evaluates an expression in the manager's container. */
async function evaluate(expression: string): Promise<unknown> {
  const exec = ['exec', '--namespace', RELEASE_NAMESPACE, `deployment/${RELEASE}`, '--'];
  return JSON.parse(await cluster.kubectl([...exec, 'node', '--print', `JSON.stringify(${expression})`]));
}

test('two replicas are Ready in a namespace that enforces the restricted level', async () => {
  expect((await cluster.managerPods()).map(isReady)).toEqual([true, true]);
  const unrestricted = buildPod({ namespace: RELEASE_NAMESPACE, name: 'unrestricted' });
  await expect(cluster.client.create(Pods, unrestricted)).rejects.toThrow('violates PodSecurity "restricted');
});

test('the holder of the lease leads, and the other replica does not', async () => {
  const leader = await cluster.leader();
  for (const { metadata } of await cluster.managerPods()) {
    const path = `/api/v1/namespaces/${RELEASE_NAMESPACE}/pods/${metadata.name}:8080/proxy/metrics`;
    const leads = Number(metadata.uid === leader.metadata.uid);
    await eventually(async () =>
      expect(await cluster.kubectl(['get', '--raw', path])).toContain(
        `leader_election_master_status{name="${RELEASE}"} ${leads}`,
      ),
    );
  }
});

test('the root file system is read-only', async () => {
  await expect(evaluate('fs.writeFileSync("/app/written", "")')).rejects.toThrow('EROFS');
});

test("the container runs Node 24 with the Dockerfile's user, environment and entry point", async () => {
  const seen = (await evaluate(`{
    node: process.version,
    user: process.getuid() + ":" + process.getgid(),
    folder: process.cwd(),
    command: fs.readFileSync("/proc/1/cmdline", "utf8").split("\\0").slice(0, ${stage.config.Entrypoint!.length}),
    env: fs.readFileSync("/proc/1/environ", "utf8").split("\\0"),
    hasShell: fs.existsSync("/bin/sh"),
  }`)) as object;
  expect(seen).toEqual({
    node: expect.stringMatching(/^v24\./),
    user: stage.config.User,
    folder: stage.config.WorkingDir,
    command: stage.config.Entrypoint,
    env: expect.arrayContaining(stage.config.Env!),
    hasShell: false,
  });
});

builtInTest(
  "the image holds the Dockerfile's files and no others",
  'an image of this very build',
  async () => {
    const digestOf = (path: string) => createHash('sha256').update(readFileSync(path)).digest('hex');
    const inImage = await evaluate(`Object.fromEntries(fs.readdirSync("/app").map((name) =>
    ["/app/" + name, crypto.createHash("sha256").update(fs.readFileSync("/app/" + name)).digest("hex")]))`);
    expect(inImage).toEqual({
      ...Object.fromEntries(
        readdirSync(repositoryPath('dist')).map((name) => [
          `/app/${name}`,
          digestOf(repositoryPath('dist', name)),
        ]),
      ),
      '/app/tutti.mjs': digestOf(bundlePath()),
      '/app/LICENSE': digestOf(repositoryPath('LICENSE')),
    });
  },
);

test('helm test passes', async () => {
  const output = await cluster.helm(['test', RELEASE, '--namespace', RELEASE_NAMESPACE, '--logs']);
  expect(output).toMatch(/Phase:\s+Succeeded/);
});

builtInTest('the start got no Forbidden answer', 'the audit log', async () => {
  expect(await cluster.forbidden()).toEqual([]);
});

builtInTest('a refusal would have been seen', 'the audit log', async () => {
  const token = await cluster.kubectl(['create', 'token', RELEASE, '--namespace', RELEASE_NAMESPACE]);
  await expect(cluster.kubectl(['get', 'secrets', `--token=${token.trim()}`])).rejects.toThrow('Forbidden');
  expect(await cluster.forbidden()).toEqual([expect.stringMatching(/^list .*secrets: 403/)]);
});
