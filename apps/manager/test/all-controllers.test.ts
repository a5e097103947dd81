import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Deployments, isNotFound, Pods, resourceName } from '@tutti/kube';
import { podgroup } from '@tutti/podgroup';
import { permissionsOf, withFeatures } from '@tutti/runtime';
import {
  AGENT_NAMESPACE,
  buildPod,
  eventually,
  expectNoWritesAtRest,
  repositoryPath,
  startTestCluster,
} from '@tutti/testing';
import {
  createGroup,
  createWorkers,
  DSWorkers,
  example,
  expectReady,
  expectReconciled,
  LegacyPodGroups,
  PodGroups,
  podsIn,
} from './fixtures.ts';

let cluster, manager;
beforeAll(async () => {
  const controlPlane = { name: 'control-plane', labels: { 'node-role.kubernetes.io/control-plane': '' } };
  cluster = await startTestCluster({ agent: {}, nodes: [controlPlane, 'worker'] });
  manager = await cluster.startManager();
  for (const name of ['dask', 'podgroup', 'dsworker', 'runtimetaskgroup'])
    await cluster.kubectl(['apply', '-f', example(name)]);
  await expectReconciled(
    cluster,
    await createGroup(cluster, 'default', 'legacy', LegacyPodGroups),
    LegacyPodGroups,
  );
  const kinds = 'clusters.dask.charmtx.com,podgroups.scheduling.x-k8s.io,dsworkers,runtimetaskgroups';
  await cluster.kubectl(['wait', '--for=condition=Ready', '--timeout=120s', '--all', kinds]);
  await eventually(async () => expect(await podsIn(cluster, AGENT_NAMESPACE)).toEqual([]));
  // A Dask cluster is Ready before its Deployment says so, which wakes it once more.
  const scheduler = { namespace: 'default', name: 'example-scheduler' };
  await eventually(async () =>
    expect((await cluster.client.get(Deployments, scheduler)).status?.availableReplicas).toBe(1),
  );
});
afterAll(() => cluster.stop());

const watchesOf = async (by) =>
  (await cluster.audit.openWatches({ by })).map(({ resource }) => resource).sort();

test('four controllers share one watch per kind, pods included', async () => {
  // A watch ends after about a minute, and is missing until it has been opened again.
  const watched = await eventually(async () => {
    const open = await watchesOf(manager);
    expect(open).toContain('pods');
    return open;
  });
  expect(watched).toEqual([...new Set(watched)]);
});

test('each controller reports under its own name, and every metric of ours is documented', async () => {
  const series = await manager.metrics();
  const busy = series.filter(({ name, value }) => name === 'controller_runtime_reconcile_total' && value > 0);
  expect([...new Set(busy.map(({ labels }) => labels.controller))].sort()).toEqual([
    'dask_charm_cluster',
    'dsworker',
    'podgroup',
    'podgroup_job',
    'podgroup_legacy',
    'runtimetaskgroup',
    'runtimetaskgroup_task',
  ]);
  expect(await manager.metric('rest_client_requests_total', { code: '201', method: 'POST' })).toBeGreaterThan(
    0,
  );
  expect(await manager.metric('controller_runtime_reconcile_panics_total')).toBe(0);

  const text = await (await fetch(`${await manager.url('metrics')}/metrics`)).text();
  const served = [...text.matchAll(/^# TYPE (?!process_|nodejs_)(\w+)/gm)].map(([, name]) => name);
  const documented = [
    ...readFileSync(repositoryPath('docs/metrics.md'), 'utf8').matchAll(/^\| `(\w+)`/gm),
  ].map(([, name]) => name);
  expect(documented.sort()).toEqual(served.sort());
});

test('a foreign pod wakes no controller', async () => {
  await manager.idle();
  const wokenByGroup = ['podgroup', 'podgroup_job'];
  const others = async () =>
    (await manager.metrics()).filter(
      ({ name, labels }) =>
        name === 'controller_runtime_reconcile_total' && !wokenByGroup.includes(labels.controller),
    );
  const before = await others();
  await cluster.client.create(Pods, buildPod({ namespace: 'default', name: 'foreign' }));
  // The same watch delivers this pod later, so once it has had its effect the foreign one has passed.
  const group = await createGroup(cluster, 'default', 'barrier');
  await cluster.client.create(
    Pods,
    buildPod({
      namespace: 'default',
      name: 'member',
      labels: { 'scheduling.x-k8s.io/pod-group': 'barrier' },
    }),
  );
  await expectReady(cluster, PodGroups, group);
  await manager.idle();
  expect(await others()).toEqual(before);
});

test('at rest, all four together write nothing', async () => {
  await expectNoWritesAtRest(cluster, manager);
});

test('work goes on after the API server restarts and forgets its history', async () => {
  await cluster.expireResourceVersions();
  const namespace = await cluster.createNamespace();
  await expectReady(cluster, DSWorkers, await createWorkers(cluster, namespace, 'after', 2));
  expect(await podsIn(cluster, namespace)).toHaveLength(2);
});

test('a disabled controller costs no request at all', async () => {
  await manager.stop();
  const alone = await cluster.startManager({ args: ['--controllers=podgroup'] });
  // Which kinds of devices and autoscalers there are depends on the cluster.
  const served = new Set();
  for (const { resource, verbs } of permissionsOf(withFeatures(podgroup))) {
    if (!verbs.includes('watch')) continue;
    await cluster.client.currentVersion(resource).then(
      () => served.add(resourceName(resource)),
      (error) => expect(isNotFound(error)).toBe(true),
    );
  }
  const expected = [...served].sort();
  expect(expected).toEqual(expect.arrayContaining(['nodes', 'podgroups.scheduling.x-k8s.io', 'pods']));
  await eventually(async () => expect(await watchesOf(alone)).toEqual(expected));
  const requests = await cluster.audit.requests({ by: alone });
  expect(requests.filter(({ uri }) => /dask|dolphinscheduler|kubeadm/.test(uri))).toEqual([]);
  await alone.stop();
});

test('with --namespaces, only those are served, and * leaves out the cluster-scoped controller', async () => {
  const [first, second, outside] = [
    await cluster.createNamespace(),
    await cluster.createNamespace(),
    await cluster.createNamespace(),
  ];
  const ignored = await createGroup(cluster, outside, 'group');
  const limited = await cluster.startManager({
    args: ['--controllers=*'],
    env: { TUTTI_NAMESPACES: `${first},${second}` },
  });
  for (const namespace of [first, second])
    await expectReconciled(cluster, await createGroup(cluster, namespace, 'group'));
  await limited.idle();
  expect((await cluster.client.get(PodGroups, ignored.metadata)).status).toBeUndefined();
  const pathsOf = async (by) => (await cluster.audit.openWatches({ by })).map(({ uri }) => uri.split('?')[0]);
  const ofKind = (paths, plural) => paths.filter((path) => path.endsWith(`/${plural}`)).sort();
  const inBoth = (plural) => [first, second].sort().map((name) => `/api/v1/namespaces/${name}/${plural}`);
  // The room check sees every pod, on the one watch that all controllers share.
  expect(ofKind(await pathsOf(limited), 'pods')).toEqual(['/api/v1/pods']);
  expect(ofKind(await pathsOf(limited), 'services')).toEqual(inBoth('services'));
  await limited.stop();

  const confined = await cluster.startManager({
    args: ['--controllers=*', `--namespaces=${first},${second}`, '--podgroup-room-check=false'],
  });
  // It is ready once it has listed, and opens the watches after that, in any order.
  await eventually(async () => {
    const paths = await pathsOf(confined);
    expect(ofKind(paths, 'pods')).toEqual(inBoth('pods'));
    expect(paths.filter((path) => !path.includes('/namespaces/')).sort()).toEqual([
      '/api/v1/nodes',
      '/apis/apiextensions.k8s.io/v1/customresourcedefinitions',
    ]);
  });
});
