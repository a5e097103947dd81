import { beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { ensureHelm3 } from '@tutti/testing';
import { createPodGroup, DaskCluster, isReady, read, useCluster, waitUntilReady } from '../src/index.ts';

const POD_GROUPS = 'podgroups.scheduling.x-k8s.io';

const cluster = useCluster();
let helm3: string;
let namespace: string;
let dask: DaskCluster;
let values: number[];
let before: unknown;

async function workloads() {
  const objects = [
    await read(cluster, 'clusters.dask.charmtx.com', dask.key),
    await read(cluster, POD_GROUPS, { namespace, name: 'gang' }),
  ];
  const pods = await cluster.client.list(Pods, { namespace });
  return {
    objects: objects.map(({ metadata }) => ({ uid: metadata.uid, deleted: metadata.deletionTimestamp })),
    pods: pods.map((pod) => ({
      name: pod.metadata.name,
      uid: pod.metadata.uid,
      ready: isReady(pod),
      restarts: pod.status?.containerStatuses?.[0]?.restartCount,
    })),
  };
}

async function expectUndisturbed(): Promise<void> {
  expect(await dask.gather()).toEqual(values);
  expect(await workloads()).toEqual(before);
}

/** Waits until the present leader has acted on the Cluster, so that any harm that it does is done. */
async function expectManaged(): Promise<void> {
  const { generation } = (await read(cluster, 'clusters.dask.charmtx.com', dask.key)).metadata;
  const patch = JSON.stringify({ spec: { workers: { forceRemovalAfterSeconds: 3600 + generation! } } });
  await cluster.kubectl([
    'patch',
    '-n',
    namespace,
    'clusters.dask.charmtx.com',
    dask.key.name,
    '--type=merge',
    '-p',
    patch,
  ]);
  await dask.waitForWorkers(2);
}

async function upgrade(options: Parameters<typeof cluster.installChart>[0]): Promise<void> {
  const old = (await cluster.managerPods()).map(({ metadata }) => metadata.uid);
  await cluster.installChart(options);
  expect((await cluster.managerPods()).filter(({ metadata }) => old.includes(metadata.uid))).toEqual([]);
}

beforeAll(async () => {
  helm3 = await ensureHelm3();
  await cluster.installChart({ controllers: ['dask', 'podgroup'], helm: helm3 });
  namespace = await cluster.createNamespace();
  dask = new DaskCluster(cluster, namespace);
  await createPodGroup(cluster, { namespace, name: 'gang' }, 2);
  await dask.create(2);
  await waitUntilReady(cluster, POD_GROUPS, { namespace, name: 'gang' });
  ({ values } = await dask.scatter());
  before = await workloads();
});

test('a release that Helm 3 installed runs the workloads', async () => {
  expect(await cluster.helm(['version', '--short'], helm3)).toMatch(/^v3\./);
  expect((await workloads()).pods).toEqual(
    Array(5).fill(expect.objectContaining({ ready: true, restarts: 0 })),
  );
});

test('an upgrade with Helm 3 that switches one controller on and one off disturbs no workload', async () => {
  await upgrade({ controllers: ['dask', 'dsworker'], helm: helm3 });
  await expectManaged();
  await expectUndisturbed();
});

test('nor does an upgrade with Helm 4 that switches them back', async () => {
  await upgrade({ controllers: ['dask', 'podgroup'], values: { logLevel: 'debug' } });
  await expectManaged();
  await expectUndisturbed();
});

test('nor does an uninstall', async () => {
  await cluster.uninstallChart();
  await expectUndisturbed();
});

test('a new install takes the workloads over as they are', async () => {
  await cluster.installChart({ controllers: ['dask', 'podgroup'] });
  await expectManaged();
  await expectUndisturbed();
});
