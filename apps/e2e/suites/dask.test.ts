// One cluster of each API, side by side. Each test starts from what the one before it left.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { eventually } from '@tutti/testing';
import { closeGate, openGate, waitAtGate } from '../src/dask/copy-gate.ts';
import { Journal } from '../src/dask/journal.ts';
import {
  builtInTest,
  CHARM,
  DASK_APIS,
  type DaskApi,
  DaskCluster,
  SLOW,
  testPermissionsAlone,
  useCluster,
} from '../src/index.ts';
import { killLeader } from '../src/kill-leader.ts';

const cluster = useCluster();
const clusters = new Map<DaskApi, DaskCluster>();
const scattered = new Map<DaskCluster, number[]>();

const forEach = <T>(step: (dask: DaskCluster) => Promise<T>) => Promise.all([...clusters.values()].map(step));

function testEachApi(name: string, body: (dask: DaskCluster) => Promise<void>): void {
  describe(name, () => {
    for (const api of DASK_APIS) test.concurrent(api.name, () => body(clusters.get(api)!));
  });
}

async function scatterOver(dask: DaskCluster, workers: number): Promise<void> {
  await dask.scale(workers);
  await dask.waitForWorkers(workers);
  if (scattered.delete(dask)) await dask.release();
  const { values, holders } = await dask.scatter();
  expect(holders).toBe(workers);
  scattered.set(dask, values);
}

async function expectOneWorkerWithAllValues(dask: DaskCluster): Promise<void> {
  await dask.waitForWorkers(1);
  expect(await dask.gather()).toEqual(scattered.get(dask));
}

async function expectRolled(dask: DaskCluster, memory: string): Promise<void> {
  await expectOneWorkerWithAllValues(dask);
  const [worker] = await dask.pods('worker');
  expect(worker?.spec.containers[0]?.resources?.requests?.memory).toBe(memory);
}

/** The namespace of the first of CHARM's clusters to record a retirement after this version. */
async function firstToRetire(resourceVersion: string | undefined): Promise<string | undefined> {
  for await (const { object } of cluster.client.watch(CHARM.resource, { resourceVersion })) {
    const { status } = object as { status?: { workers?: { retiring?: unknown[] } } };
    if (status?.workers?.retiring?.length) return object.metadata.namespace;
  }
  return undefined;
}

beforeAll(async () => {
  await cluster.installChart({ controllers: ['dask'] });
  for (const api of DASK_APIS)
    clusters.set(api, new DaskCluster(cluster, await cluster.createNamespace(), api));
});

testEachApi('three real workers compute a result', async (dask) => {
  await dask.create(3);
  const result = await dask.python(`
squares = client.map(pow, range(100), [2] * 100)
return {"sum": client.submit(sum, squares).result(), "workers": len(client.nthreads())}`);
  expect(result).toEqual({ sum: 328350, workers: 3 });
});

testEachApi(
  'data and a running task survive a deleted pod, kubectl scale from 3 to 1, and a rollout',
  async (dask) => {
    const journal = new Journal(dask);
    await scatterOver(dask, 3);
    const busy = (await dask.pods('worker')).slice(1);
    await journal.occupy(busy);

    await dask.kubectl('delete', 'pod', busy[0]!.metadata.name, '--wait=false');
    await journal.waitUntilClosed(1);
    await dask.scale(1);
    await dask.waitUntilSaying('is finishing its tasks');
    await journal.release();
    await expectOneWorkerWithAllValues(dask);

    await dask.roll('33Mi');
    await expectRolled(dask, '33Mi');
    await journal.expectNothingLost();
  },
);

describe('with the manager killed during the retirement', () => {
  const NEEDS = "the manager's process";

  builtInTest(
    'scaling from 3 to 1 loses nothing when its successor finds the copy under way',
    NEEDS,
    async () => {
      await forEach(async (dask) => {
        await scatterOver(dask, 3);
        await closeGate(dask);
        await dask.scale(1);
        await waitAtGate(dask);
      });

      const waitForSuccessor = await killLeader(cluster);
      await waitForSuccessor();

      await forEach(async (dask) => {
        await waitAtGate(dask);
        expect(await dask.podNames('worker')).toHaveLength(3);
        await openGate(dask);
        await expectOneWorkerWithAllValues(dask);
      });
    },
  );

  builtInTest('a rollout loses nothing when the copy ends while no manager leads', NEEDS, async () => {
    await forEach(async (dask) => {
      await closeGate(dask);
      await dask.roll('34Mi');
      await waitAtGate(dask);
    });

    const waitForSuccessor = await killLeader(cluster);
    await forEach(openGate);
    await waitForSuccessor();

    await forEach((dask) => expectRolled(dask, '34Mi'));
  });
});

test("a hung scheduler is reported, and does not delay another cluster's scale-down", async () => {
  const healthy = clusters.get(CHARM)!;
  const hung = new DaskCluster(cluster, await cluster.createNamespace(), CHARM);
  await Promise.all([hung.create(1), scatterOver(healthy, 2)]);
  await closeGate(healthy);
  const scheduler = await hung.schedulerPod();
  const workers = await hung.runs('worker');
  const pid = await hung.python('import os\nreturn client.run_on_scheduler(os.getpid)');
  const signal = (name: string) =>
    hung.kubectl('exec', scheduler.metadata.name, '--', 'sh', '-c', `kill -${name} ${String(pid)}`);

  await signal('STOP');
  const { metadata } = await cluster.client.setScale(CHARM.resource, hung.key, 0);
  await cluster.client.setScale(CHARM.resource, healthy.key, 1);

  // A retirement is recorded once the scheduler has answered, or the call to it has timed out.
  expect(await firstToRetire(metadata.resourceVersion)).toBe(healthy.key.namespace);
  await waitAtGate(healthy);
  await openGate(healthy);
  await expectOneWorkerWithAllValues(healthy);

  const blocked = await hung.waitUntilBlocked('SchedulerUnreachable');
  expect(blocked?.message).toContain(`${scheduler.status!.podIP!}:8786`);
  expect(await hung.runs('worker')).toEqual(workers);

  await signal('CONT');
  await hung.waitForWorkers(0);
  await hung.delete();
});

test('on a cordoned node, neither a worker nor a scheduler that has results can be evicted', async () => {
  // Every node, so that no replacement can start and the workers have to stay.
  const nodes = (await cluster.kubectl(['get', 'nodes', '--output=name'])).trim().split('\n');
  const pods = await forEach(async (dask) => ({
    dask,
    pods: [await dask.schedulerPod(), ...(await dask.pods('worker'))],
  }));
  await cluster.kubectl(['cordon', ...nodes]);
  try {
    await forEach((dask) =>
      eventually(async () => {
        const phases = (await dask.pods('worker')).map(({ status }) => status?.phase);
        expect(phases.sort()).toEqual(['Pending', 'Running']);
      }, SLOW),
    );
    for (const { dask, pods: own } of pods)
      for (const pod of own) await expect(dask.evict(pod)).rejects.toThrow('disruption budget');
  } finally {
    await cluster.kubectl(['uncordon', ...nodes]);
  }

  await forEach(expectOneWorkerWithAllValues);
});

testPermissionsAlone(cluster, 'dask');
