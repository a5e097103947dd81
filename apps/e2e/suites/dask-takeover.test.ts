// The official operator runs as PyPI has it, under the CRDs of its own chart, and Tutti then replaces it.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { type Child, ensureDaskKubernetes, eventually } from '@tutti/testing';
import { Journal } from '../src/dask/journal.ts';
import { builtInDescribe, DaskCluster, OFFICIAL, SLOW, useCluster } from '../src/index.ts';

const KOPF_FINALIZER = 'kopf.zalando.org/KopfFinalizerMarker';

const cluster = useCluster();
let operator: Child | undefined;
let handover: Promise<void> | undefined;
let dask: DaskCluster;
let values: number[];
let schedulerRuns: unknown[];
let workerRuns: unknown[];

function handOver(): Promise<void> {
  handover ??= (async () => {
    operator?.signal('SIGTERM');
    await operator?.exited;
    await cluster.applyCrds(['dask']);
    await cluster.installChart({ controllers: ['dask'] });
  })();
  return handover;
}

async function expectNothingLost(): Promise<void> {
  expect(await dask.runs('scheduler')).toEqual(schedulerRuns);
  expect(await dask.gather()).toEqual(values);
}

builtInDescribe('a cluster of the official operator', 'to delete CRDs', () => {
  beforeAll(async () => {
    const { python, crds } = await ensureDaskKubernetes();
    // An earlier suite may have left Tutti's.
    await cluster.kubectl(['delete', '--filename', crds, '--ignore-not-found']);
    await cluster.kubectl(['create', '--filename', crds, '--field-manager=helm']);
    // kubectl gives up at once on a CRD whose conditions are still null.
    await eventually(() => cluster.kubectl(['wait', '--filename', crds, '--for=condition=Established']));
    const namespace = await cluster.createNamespace();
    const run = ['run', '--module=dask_kubernetes.operator.controller', `--namespace=${namespace}`];
    operator = cluster.spawn(python, ['-m', 'kopf', ...run]);

    dask = new DaskCluster(cluster, namespace, OFFICIAL);
    await dask.apply(OFFICIAL.spec(dask.key.name, cluster.target.daskImage, 3));
    await operator.waitUntil(async () => {
      expect(await dask.read()).toMatchObject({ metadata: { finalizers: [KOPF_FINALIZER] } });
      expect(await dask.podNames('worker')).toHaveLength(3);
    }, SLOW.timeout);
    await dask.waitForJoined(3);

    const scattered = await dask.scatter();
    expect(scattered.holders).toBe(3);
    values = scattered.values;
    schedulerRuns = await dask.runs('scheduler');
    workerRuns = await dask.runs('worker');
  });

  // Whatever failed, the next suite needs Tutti's CRDs, and the namespace needs its finalizers released.
  afterAll(handOver);

  test('becomes Ready under Tutti with the same pods and its data', async () => {
    await handOver();
    await dask.waitForWorkers(3);

    expect(await dask.runs('worker')).toEqual(workerRuns);
    await expectNothingLost();
  });

  test('scales from 3 to 1 with its data, and keeps the worker that is busy', async () => {
    const journal = new Journal(dask);
    const [busy] = await dask.pods('worker');
    await journal.occupy([busy!]);
    await dask.scale(1);
    await dask.waitForWorkers(1);

    expect(await dask.runs('worker')).toEqual([{ uid: busy!.metadata.uid, restarts: 0 }]);
    await journal.release();
    await journal.expectNothingLost();
    await expectNothingLost();
  });

  test('can be deleted, with all that the operator made', async () => {
    await dask.delete();
    await dask.waitUntilGone();
    const kinds = 'daskworkergroups.kubernetes.dask.org,deployments,services';
    await eventually(async () => expect(await dask.kubectl('get', kinds, '--output=name')).toBe(''), SLOW);
  });

  test('got Tutti no Forbidden answer', async () => {
    expect(await cluster.forbidden()).toEqual([]);
  });
});
