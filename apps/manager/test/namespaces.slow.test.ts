import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Namespaces } from '@tutti/kube';
import {
  chartArguments,
  eventually,
  RELEASE_NAMESPACE,
  SimulatedDask,
  startTestCluster,
} from '@tutti/testing';
import { createWorkers, DSWorkers, example, expectLog, expectReady } from './fixtures.ts';

const CONTROLLERS = ['dask', 'dsworker'];
const ARGS = ['--namespaces=a,b', '--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`];

let cluster;
const upgrade = () => cluster.helm(chartArguments(CONTROLLERS, { replicas: 0, namespaces: ['a', 'b'] }));
beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: CONTROLLERS,
    workloads: [new SimulatedDask()],
    allowForbidden: true,
  });
  for (const name of ['a', 'b']) await cluster.createNamespace(name);
  await upgrade();
});
afterAll(() => cluster.stop());

const expectServed = async (namespace, name) =>
  expectReady(cluster, DSWorkers, await createWorkers(cluster, namespace, name, 1));
const usable = (manager) =>
  Promise.all(['a', 'b'].map((name) => manager.metric('tutti_namespace_usable', { object_namespace: name })));
const rolesIn = (namespace) =>
  cluster.kubectl(['get', 'roles,rolebindings', '--namespace', namespace, '--output=name']);

test('a listed namespace is deleted and comes back, and the other is served throughout', async () => {
  const first = await cluster.startManager({ args: ARGS });
  await cluster.kubectl(['apply', '--namespace=a', '-f', example('dask-official')]);
  await expectServed('a', 'workers');
  await eventually(async () =>
    expect(await cluster.kubectl(['get', 'daskworkergroups', '--namespace=a', '--output=yaml'])).toContain(
      'tutti.operator/retire-workers',
    ),
  );

  // No manager runs while the namespace controller goes through the namespace, which is the worst case.
  await first.stop();
  await cluster.client.delete(Namespaces, { name: 'a' });
  await eventually(async () =>
    expect((await cluster.client.get(Namespaces, { name: 'a' })).status.conditions).toContainEqual(
      expect.objectContaining({ message: expect.stringContaining('tutti.operator/dolphinscheduler') }),
    ),
  );
  expect(await rolesIn('a')).toContain('rolebinding.rbac.authorization.k8s.io/tutti-system:tutti:dsworker');
  const leader = await cluster.startManager({ args: ARGS });
  await expectServed('b', 'during');
  await eventually(async () => expect(await cluster.client.find(Namespaces, { name: 'a' })).toBeUndefined());

  const standby = await cluster.startManager({ args: ARGS });
  await expectLog(standby, /^Cannot serve the namespace a for now: the manager may not .*--namespaces$/);
  expect(await usable(standby)).toEqual([0, 1]);
  await leader.stop();
  await expectServed('b', 'after');

  await cluster.createNamespace('a');
  const waiting = await createWorkers(cluster, 'a', 'waiting', 1);
  await upgrade();
  await expectReady(cluster, DSWorkers, waiting);
  await expectLog(standby, /^Picking up the namespace a/);
  expect(await usable(standby)).toEqual([1, 1]);
  await standby.stop();
});

test('a namespace that becomes forbidden under a running manager is reported, and its objects wait', async () => {
  const proxy = await cluster.startProxy();
  const manager = await cluster.startManager({ args: ['--namespaces=b'], kubeconfig: proxy.kubeconfig });
  await cluster.kubectl([
    'delete',
    'rolebindings',
    '--namespace=b',
    '--selector=app.kubernetes.io/name=tutti',
  ]);
  // An open watch outlives its permission by up to a minute.
  await manager.waitUntil(async () => {
    proxy.cutWatches();
    await expect(manager.metric('tutti_informer_failing', { resource: 'pods' })).resolves.toBe(1);
  });
  await expectLog(manager, /^Cannot serve the namespace b/);
  const ready = await fetch(`${await manager.url('health')}/readyz`);
  expect([ready.status, await manager.metric('tutti_ready')]).toEqual([500, 0]);

  const waiting = await createWorkers(cluster, 'b', 'waiting', 1);
  await upgrade();
  await expectReady(cluster, DSWorkers, waiting);
  await manager.waitUntilReady();
  await manager.stop();
});

test('with rights everywhere, a listed namespace that does not exist is reported too', async () => {
  const manager = await cluster.startManager({
    args: ['--namespaces=b,typo'],
    kubeconfig: cluster.kubeconfig,
  });
  await expectLog(manager, /^Cannot serve the namespace typo for now: it does not exist/);
  expect(await manager.metric('tutti_namespace_usable', { object_namespace: 'typo' })).toBe(0);
});
