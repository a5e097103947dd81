import { beforeAll, expect, test } from '@jest/globals';
import { eventsOf, eventually, OLD_DASK_IMAGE, UNVERSIONED_OLD_DASK_IMAGE } from '@tutti/testing';
import { SMALL } from '../src/dask/apis.ts';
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

builtInDescribe('on a Dask from before the HTTP API', 'its own images', () => {
  beforeAll(() => cluster.installChart({ controllers: ['dask'] }));

  test.concurrent("Domino's defaults compute, and a worker goes only once it holds no data", async () => {
    const dask = new DaskCluster(cluster, await cluster.createNamespace(), DOMINO);
    await dask.apply({ worker: { resources: SMALL } });
    await dask.waitForWorkers(1);
    await expectComputesOnOldDask(dask);
    expect(await dask.python('import os\nreturn client.submit(os.getuid).result()')).toBe(65534);
    await expectSchedulerStartedOnce(dask);

    const { values } = await dask.scatter();
    await dask.scale(0);
    await dask.waitUntilBlocked('WorkersHoldData');
    expect(await dask.gather()).toEqual(values);

    await dask.release();
    await dask.waitForWorkers(0);
  });

  test.concurrent('a scheduler whose tag shows its age starts at the first try', async () => {
    const dask = new DaskCluster(cluster, await cluster.createNamespace(), OFFICIAL);
    await dask.create(1, OLD_DASK_IMAGE);
    await expectComputesOnOldDask(dask);
    await expectSchedulerStartedOnce(dask);
  });

  test.concurrent('a scheduler whose tag does not is started again without the API', async () => {
    const dask = new DaskCluster(cluster, await cluster.createNamespace(), OFFICIAL);
    await dask.create(1, UNVERSIONED_OLD_DASK_IMAGE);
    await expectComputesOnOldDask(dask);
    await eventually(async () =>
      expect(await eventsOf(cluster.client, await dask.read())).toContainEqual(
        expect.objectContaining({ type: 'Warning', reason: 'HttpApiUnavailable' }),
      ),
    );
  });

  test('none of this got a Forbidden answer', async () => {
    expect(await cluster.forbidden()).toEqual([]);
  });
});
