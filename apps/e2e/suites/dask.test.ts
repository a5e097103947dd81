import { beforeAll, expect, test } from '@jest/globals';
import { DaskCluster, testPermissionsAlone, useCluster } from '../src/index.ts';

const cluster = useCluster();
let dask: DaskCluster;

beforeAll(async () => {
  await cluster.installChart({ controllers: ['dask'] });
  dask = new DaskCluster(cluster, await cluster.createNamespace());
  await dask.create(3);
});

test('a Cluster of three real workers computes a result', async () => {
  const result = await dask.python(`
squares = client.map(pow, range(100), [2] * 100)
return {"sum": client.submit(sum, squares).result(), "workers": len(client.nthreads())}`);
  expect(result).toEqual({ sum: 328350, workers: 3 });
});

test('scattered data survives kubectl scale from 3 to 1', async () => {
  const { values, holders } = await dask.scatter();
  expect(holders).toBe(3);

  await dask.scale(1);
  await dask.waitForWorkers(1);

  expect(await dask.gather()).toEqual(values);
});

testPermissionsAlone(cluster, 'dask');
