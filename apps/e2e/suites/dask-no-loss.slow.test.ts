// One cluster of each API, side by side, with no option set. Each test starts from what the one before it left.
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { ensureNumpy, eventually, RELEASE, RELEASE_NAMESPACE } from '@tutti/testing';
import { SMALL } from '../src/dask/apis.ts';
import { Journal } from '../src/dask/journal.ts';
import {
  apply,
  builtInDescribe,
  DASK_APIS,
  type DaskApi,
  DaskCluster,
  DOMINO,
  OFFICIAL,
  SLOW,
  useCluster,
} from '../src/index.ts';
import { killLeader } from '../src/kill-leader.ts';

const cluster = useCluster();
const subjects = new Map<DaskApi, { dask: DaskCluster; journal: Journal }>();

type Step = (dask: DaskCluster, journal: Journal) => Promise<unknown>;
const forEach = (step: Step) =>
  Promise.all([...subjects.values()].map(({ dask, journal }) => step(dask, journal)));

function testEachApi(name: string, step: Step): void {
  describe(name, () => {
    for (const api of DASK_APIS)
      test.concurrent(api.name, () => step(subjects.get(api)!.dask, subjects.get(api)!.journal));
  });
}

/** So many workers, each with values and a running task. */
async function load(dask: DaskCluster, journal: Journal, workers: number): Promise<void> {
  await dask.scale(workers);
  await dask.waitForWorkers(workers);
  await journal.scatter();
  await journal.occupy(await dask.pods('worker'));
}

async function finish(dask: DaskCluster, journal: Journal, workers: number): Promise<void> {
  await journal.release();
  await dask.waitForWorkers(workers);
  await journal.expectNothingLost();
}

const scaleManager = (replicas: number) =>
  cluster.kubectl(['scale', `deployment/${RELEASE}`, '-n', RELEASE_NAMESPACE, `--replicas=${replicas}`]);

builtInDescribe(
  'each task starts once and every value is read back',
  "the manager's process and the node's files",
  () => {
    beforeAll(async () => {
      await cluster.installChart({ controllers: ['dask'] });
      const path = join(cluster.target.builtIn!.hostRoot, 'numpy');
      cpSync(await ensureNumpy(), path, { recursive: true });
      const extras = {
        env: [
          { name: 'PYTHONPATH', value: '/numpy' },
          { name: 'OPENBLAS_NUM_THREADS', value: '1' },
        ],
        volumes: [{ name: 'numpy', hostPath: { path } }],
        volumeMounts: [{ name: 'numpy', mountPath: '/numpy' }],
      };
      for (const api of DASK_APIS) {
        const dask = new DaskCluster(cluster, await cluster.createNamespace(), api);
        subjects.set(api, { dask, journal: new Journal(dask) });
      }
      await forEach((dask) => dask.create(2, undefined, extras));
    });

    test('through a scale-down of busy workers, with the manager killed while one finishes', async () => {
      await forEach(async (dask, journal) => {
        await load(dask, journal, 2);
        await dask.scale(1);
        await journal.waitUntilClosed(1);
      });
      await (
        await killLeader(cluster)
      )();
      await forEach((dask, journal) => finish(dask, journal, 1));
    });

    testEachApi('through a rollout', async (dask, journal) => {
      await load(dask, journal, 1);
      await dask.roll('33Mi');
      await journal.waitUntilClosed(1);
      await finish(dask, journal, 1);
      const [worker] = await dask.pods('worker');
      expect(worker?.spec.containers[0]?.resources?.requests?.memory).toBe('33Mi');
    });

    testEachApi('through new labels, and an edit to the scheduler, which waits', async (dask, journal) => {
      await load(dask, journal, 1);
      const runs = async () => [await dask.runs('scheduler'), await dask.runs('worker')];
      const before = await runs();
      const { schedulerPod, schedulerResources } = dask.api;
      const labels = { team: 'data' };
      await dask.set(
        ...(dask.api === DOMINO
          ? ([`${schedulerPod}/labels`, labels] as const)
          : ([`${schedulerPod}/metadata`, { labels }] as const)),
      );
      await eventually(
        async () => expect((await dask.schedulerPod()).metadata.labels).toMatchObject(labels),
        SLOW,
      );

      await dask.set(schedulerPod + schedulerResources, { requests: { memory: '33Mi' } });
      await dask.waitUntilBlocked('SchedulerEditWaiting');
      await journal.release();
      await journal.expectNothingLost();
      await dask.set(schedulerPod + schedulerResources, dask.api === DOMINO ? {} : SMALL);
      await dask.waitForWorkers(1);
      expect(await runs()).toEqual(before);
    });

    testEachApi('when all workers are deleted at once', async (dask, journal) => {
      await load(dask, journal, 2);
      await dask.kubectl('delete', 'pod', ...(await dask.podNames('worker')), '--wait=false');
      await journal.waitUntilClosed(2);
      await finish(dask, journal, 2);
    });

    test('through an eviction while the manager is down', async () => {
      await forEach((dask, journal) => load(dask, journal, 2));
      await scaleManager(0);
      await eventually(async () => expect(await cluster.managerPods()).toEqual([]), SLOW);
      await forEach(async (dask, journal) => {
        const [evicted] = await dask.pods('worker');
        await eventually(() => dask.evict(evicted!));
        await journal.waitUntilClosed(1);
        await journal.release();
        await eventually(
          async () =>
            expect((await dask.runs('worker')).map(({ uid }) => uid)).not.toContain(evicted!.metadata.uid),
          SLOW,
        );
        await journal.expectNothingLost();
      }).finally(() => scaleManager(1));
      await forEach((dask) => dask.waitForWorkers(2));
    });

    test('when the only worker group is deleted in the foreground', async () => {
      const { dask, journal } = subjects.get(OFFICIAL)!;
      await load(dask, journal, 2);
      const before = await dask.podNames('worker');
      await dask.kubectl('delete', 'daskworkergroup', 'dask-default', '--cascade=foreground', '--wait=false');
      await journal.waitUntilClosed(2);
      await finish(dask, journal, 2);
      expect((await dask.podNames('worker')).filter((name) => before.includes(name))).toEqual([]);
    });

    testEachApi('through an eviction during a shuffle', async (dask, journal) => {
      await journal.scatter();
      await journal.shuffle();
      const [evicted] = await dask.pods('worker');
      await eventually(() => dask.evict(evicted!));
      await dask.waitUntilSaying('needed for a shuffle');
      await finish(dask, journal, 2);
    });

    testEachApi('through a scale-down during a shuffle', async (dask, journal) => {
      await journal.scatter();
      await journal.shuffle();
      await dask.scale(1);
      await dask.waitUntilSaying('needed for a shuffle');
      await finish(dask, journal, 1);
    });

    testEachApi(
      'through an adaptive run, which takes the idle worker unless a StatefulSet cannot',
      async (dask, journal) => {
        await dask.scale(2);
        await dask.waitForWorkers(2);
        await journal.scatter();
        // The newest, which is also the one that a StatefulSet has to give up.
        const pods = (await dask.pods('worker')).sort((a, b) =>
          a.metadata.creationTimestamp.localeCompare(b.metadata.creationTimestamp),
        );
        await journal.occupy(pods.slice(1));

        const adaptive = { minimum: 1, maximum: 2, cooldownSeconds: 2 };
        if (dask.api === OFFICIAL) {
          const spec = { cluster: dask.key.name, ...adaptive };
          await apply(cluster, {
            apiVersion: 'kubernetes.dask.org/v1',
            kind: 'DaskAutoscaler',
            metadata: dask.key,
            spec,
          });
        } else await dask.set(`${dask.api.workerBlock}/adaptive`, adaptive);
        if (dask.api === DOMINO) await journal.waitUntilClosed(1);
        else
          await eventually(
            async () => expect(await dask.podNames('worker')).toEqual([pods[1]!.metadata.name]),
            SLOW,
          );
        await finish(dask, journal, 1);
      },
    );

    testEachApi('so no loss was reported, until a worker is killed', async (dask, journal) => {
      await journal.forgetTasks();
      expect(await dask.events('ResultsLost')).toEqual([]);
      const [worker] = await dask.podNames('worker');
      await dask.kubectl('delete', 'pod', worker!, '--grace-period=1');
      await eventually(
        async () =>
          expect(await dask.events('ResultsLost')).toEqual([
            expect.stringContaining('Scattered values lost for good: 30.'),
          ]),
        SLOW,
      );
    });

    // The pods have 300 s, so the limit of 180 s on the deletion shows that no hook waits for the running task.
    testEachApi('and deleting the whole cluster waits for no task', async (dask) => {
      await dask.waitForWorkers(1);
      await dask.python(
        'import time\nclient.publish_dataset(endless=client.submit(time.sleep, 3600), more=client.scatter("more"))',
      );
      await dask.delete(dask.api === DOMINO ? '--cascade=background' : '--cascade=foreground');
      await dask.waitUntilGone();
    });

    test('with no Forbidden answer', async () => expect(await cluster.forbidden()).toEqual([]));
  },
);
