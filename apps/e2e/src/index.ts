/*
 * A suite is a file apps/e2e/suites/<name>.test.ts, run with `npm run test:e2e -- <name>`. Suites take turns
 * on one cluster, and each starts without a release:
 *
 *   const cluster = useCluster();
 *   beforeAll(() => cluster.installChart({ controllers: ['dask'], values: { logLevel: 'debug' } }));
 *
 *   test('...', async () => {
 *     const dask = new DaskCluster(cluster, await cluster.createNamespace());
 *     await dask.create(2);
 *     expect(await dask.python('return client.submit(sum, [1, 2]).result()')).toBe(3);
 *   });
 *
 * On the built-in cluster, Jest itself runs in the cluster's network namespace. So does a program started with
 * `cluster.sandbox.spawn`, such as Prometheus: give it `cluster.kubeconfig`, and it reaches pods and Services.
 * A test that relies on this is a `builtInTest`. There is no route to the outside, so install programs
 * beforehand, in run.ts.
 */

export { builtInDescribe, builtInTest, isBuiltIn, useCluster } from './suite.ts';
/**
 * `client`, `kubeconfig`, `kubectl`, `helm`, `sandbox`, `createNamespace`, `installChart`, `uninstallChart`,
 * `managerPods`, `leader`, `applyCrds`, `spawn`, `audit`, `forbidden`. Pass `SLOW` to `eventually` when waiting for containers.
 */
export { isReady, SLOW, type SuiteCluster } from './cluster.ts';
export { apply, createMember, createPodGroup, finishMember, read, waitUntilReady } from './workloads.ts';
/** A Dask cluster with real pods, of any of the three APIs. */
export { CHARM, DASK_APIS, type DaskApi, DOMINO, OFFICIAL } from './dask/apis.ts';
export { DaskCluster } from './dask/dask-cluster.ts';
export { testPermissionsAlone } from './permissions.ts';
