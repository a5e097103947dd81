import { beforeAll, expect, test } from '@jest/globals';
import { type Pod, Pods } from '@tutti/kube';
import { eventually, findCondition } from '@tutti/testing';
import { builtInTest, DaskCluster, isReady, read, SLOW, useCluster } from '../src/index.ts';

const cluster = useCluster();
let dask: DaskCluster;
let values: number[];
let startVersion: string;

const kubectl = (...args: string[]) => cluster.kubectl(['--namespace', dask.key.namespace, ...args]);

beforeAll(async () => {
  await cluster.installChart({ controllers: ['dask'] });
  dask = new DaskCluster(cluster, await cluster.createNamespace());
  await dask.create(1);
  ({ values } = await dask.scatter());
  for await (const page of cluster.client.pages(Pods, { namespace: dask.key.namespace }))
    startVersion = page.resourceVersion;
});

/** Every change to the namespace's pods since the start, so that a pod that came and went is seen too. */
function podChanges(timeoutSeconds: number) {
  return cluster.client.watch(Pods, {
    namespace: dask.key.namespace,
    resourceVersion: startVersion,
    timeoutSeconds,
  });
}

async function expectNothingLost(workers: number): Promise<void> {
  await dask.waitForWorkers(workers);
  // A busy API server may end the watch before it has sent the whole history.
  const types = await eventually(async () => {
    const seen: string[] = [];
    for await (const { type } of podChanges(2)) if (type === 'ADDED' || type === 'DELETED') seen.push(type);
    expect(seen.length).toBeGreaterThanOrEqual(workers - 1);
    return seen;
  });
  expect(types).toEqual(Array(workers - 1).fill('ADDED'));
  expect(
    await dask.python(`client.wait_for_workers(${workers}, timeout=60)\nreturn len(client.nthreads())`),
  ).toBe(workers);
  expect(await dask.gather()).toEqual(values);
}

async function replaceLeader(leader: Pod, gracePeriodSeconds?: number): Promise<void> {
  await cluster.client.delete(Pods, leader.metadata, { gracePeriodSeconds });
  expect((await cluster.leader()).metadata.uid).not.toBe(leader.metadata.uid);
}

test('a new leader finishes a scale-up that its predecessor left half done', async () => {
  // Room for the scheduler and two of the three workers holds the scale-up in the middle.
  await kubectl('create', 'quota', 'room', '--hard=pods=3');
  await kubectl('wait', 'quota/room', '--for=jsonpath={.status.used.pods}=2', '--timeout=120s');
  await dask.scale(3);
  await eventually(async () => {
    const object = await read(cluster, 'clusters.dask.charmtx.com', dask.key);
    expect(findCondition(object, 'Ready')?.reason).toBe('QuotaExceeded');
    expect(await dask.pods('worker')).toHaveLength(2);
  });

  await replaceLeader(await cluster.leader());
  await kubectl('delete', 'quota/room');

  await expectNothingLost(3);
});

test('a leader that is deleted by force as it creates pods leaves no surplus', async () => {
  await eventually(
    async () => expect((await cluster.managerPods()).map(isReady)).toEqual([true, true]),
    SLOW,
  );
  const leader = await cluster.leader();
  const scaled = dask.scale(6);
  let added = 0;
  for await (const { type } of podChanges(120)) if (type === 'ADDED' && ++added === 3) break;

  await Promise.all([replaceLeader(leader, 0), scaled]);

  await expectNothingLost(6);
});

builtInTest('the handovers got no Forbidden answer', 'the audit log', async () => {
  expect(await cluster.forbidden()).toEqual([]);
});
