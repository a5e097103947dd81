import { beforeAll, expect, test } from '@jest/globals';
import { UNVERSIONED_OLD_DASK_IMAGE } from '@tutti/testing';
import { SMALL } from '../src/dask/apis.ts';
import { Journal } from '../src/dask/journal.ts';
import { builtInDescribe, DaskCluster, DOMINO, OFFICIAL, useCluster } from '../src/index.ts';

const cluster = useCluster();

async function expectComputesOnOldDask(dask: DaskCluster): Promise<void> {
  const answer = await dask.python(`
import distributed
return {"version": distributed.__version__, "sum": client.submit(sum, range(101)).result(timeout=60)}`);
  expect(answer).toEqual({ version: '2021.07.2', sum: 5050 });
}

/** Any replacement of the scheduler would have had to create a second pod. */
async function expectSchedulerStartedOnce(dask: DaskCluster): Promise<void> {
  expect(await dask.runs('scheduler')).toMatchObject([{ restarts: 0 }]);
  const started = await dask.kubectl(
    ...['get', 'events', '--field-selector=reason=Scheduled', '--output=name'],
  );
  expect(started.match(/-scheduler-/g)).toHaveLength(1);
}

builtInDescribe('on Dask 2021.7.2', 'its own images', () => {
  beforeAll(() => cluster.installChart({ controllers: ['dask'] }));

  test.concurrent("with Domino's defaults, a scale-down waits for a task and keeps the data", async () => {
    const dask = new DaskCluster(cluster, await cluster.createNamespace(), DOMINO);
    await dask.apply({ worker: { replicas: 2, resources: SMALL } });
    await dask.waitForWorkers(2);
    await expectComputesOnOldDask(dask);
    expect(await dask.python('import os\nreturn client.submit(os.getuid).result()')).toBe(65534);
    await expectSchedulerStartedOnce(dask);

    const journal = new Journal(dask);
    await journal.scatter();
    await journal.occupy(await dask.pods('worker'));
    await dask.scale(1);
    await dask.waitUntilSaying('has tasks');
    await journal.release();
    await dask.waitForWorkers(1);
    await journal.expectNothingLost();
  });

  test.concurrent(
    'under any tag the scheduler starts at the first try, and a deleted worker hands over',
    async () => {
      const dask = new DaskCluster(cluster, await cluster.createNamespace(), OFFICIAL);
      await dask.create(1, UNVERSIONED_OLD_DASK_IMAGE);
      await expectComputesOnOldDask(dask);
      await expectSchedulerStartedOnce(dask);

      const { values } = await dask.scatter();
      await dask.kubectl('delete', 'pod', ...(await dask.podNames('worker')), '--timeout=180s');
      await dask.waitForWorkers(1);
      expect(await dask.gather()).toEqual(values);
    },
  );

  test('none of this got a Forbidden answer', async () => {
    expect(await cluster.forbidden()).toEqual([]);
  });
});
