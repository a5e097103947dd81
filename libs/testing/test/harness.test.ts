import { existsSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { CustomResourceDefinitions, Deployments } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  RELEASE,
  RELEASE_NAMESPACE,
  repositoryPath,
  startTestCluster,
  type TestCluster,
} from '../src/index.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'] });
});
// The last test checks what stopping throws; this only cleans up when that test does not run.
afterAll(() => cluster.stop().catch(() => undefined));

test('the chart is installed with the chosen controllers and no replicas', async () => {
  const crds = await cluster.client.list(CustomResourceDefinitions);
  expect(new Set(crds.map(({ spec }) => spec.names.kind))).toEqual(new Set(['PodGroup']));
  const deployment = await cluster.client.get(Deployments, { namespace: RELEASE_NAMESPACE, name: RELEASE });
  expect(deployment.spec?.replicas).toBe(0);
});

test("managers run under the chart's service account, and the audit log tells them apart", async () => {
  const [first, second] = [await cluster.startManager(), await cluster.startManager()];
  const watchesPods = async (by: typeof first): Promise<boolean> =>
    (await cluster.audit.openWatches({ by })).some(({ resource }) => resource === 'pods');
  await first.idle();
  expect(await first.metric('process_resident_memory_bytes')).toBeGreaterThan(0);

  expect(await first.stop()).toBe(0);
  await eventually(async () =>
    expect([await watchesPods(first), await watchesPods(second)]).toEqual([false, true]),
  );
  await second.kill();
  expect(await second.exited).toEqual({ code: null, signal: 'SIGKILL' });
});

test('a manager that cannot start fails the wait at once, with its output', async () => {
  await expect(cluster.startManager({ args: ['--no-such-flag'] })).rejects.toThrow(
    /ended with code \d+:\n.*no-such-flag/s,
  );
});

test('writes at rest and missing permissions are both caught', async () => {
  const original = process.env;
  process.env = {
    ...original,
    TUTTI_BUNDLE: repositoryPath('libs/testing/test/fixtures/restless-manager.js'),
    KUBECONFIG: 'mine',
  };
  try {
    const manager = await cluster.startManager({ env: { KUBECTL: cluster.plane.binaries.kubectl } });
    const names = manager.logs.find(({ msg }) => msg === 'Environment')?.names as string[];
    expect(names.filter((name) => /^(TUTTI_|KUBECONFIG)/.test(name))).toEqual([]);
    await expect(expectNoWritesAtRest(cluster, manager)).rejects.toThrow(
      /wrote at rest:\ncreate \/api\/v1\/namespaces: 403/,
    );
  } finally {
    process.env = original;
  }
  await expect(cluster.stop()).rejects.toThrow(
    /lacks permissions that the manager needs:\ncreate \/api\/v1\/namespaces: 403[^\n]*$/,
  );
  expect(existsSync(cluster.plane.sandbox.folder)).toBe(false);
});
