import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import {
  buildPod,
  ensurePromtool,
  eventually,
  RELEASE_NAMESPACE,
  SimulatedDask,
  startTestCluster,
} from '@tutti/testing';
import {
  createGroup,
  createWorkers,
  DSWorkers,
  example,
  expectReady,
  LegacyPodGroups,
  PodGroups,
} from './fixtures.ts';

const LEADER_ONLY = /^tutti_(object|dask_|dsworker_|podgroup_|runtimetaskgroup_)/;
const ELECTION = ['--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`];

let cluster, proxy, leader, standby;
beforeAll(async () => {
  cluster = await startTestCluster({ nodes: ['a', 'b'], workloads: [new SimulatedDask()] });
  proxy = await cluster.startProxy();
  leader = await cluster.startManager({ args: ELECTION });
  await eventually(async () => expect(await leader.metric('tutti_leading')).toBe(1));
  standby = await cluster.startManager({ args: ELECTION, kubeconfig: proxy.kubeconfig });
  for (const name of ['dask', 'podgroup', 'dsworker', 'runtimetaskgroup'])
    await cluster.kubectl(['apply', '-f', example(name)]);
  await createGroup(cluster, 'default', 'legacy', LegacyPodGroups);
  const kinds = 'clusters.dask.charmtx.com,podgroups.scheduling.x-k8s.io,dsworkers';
  await cluster.kubectl(['wait', '--for=condition=Ready', '--timeout=120s', '--all', kinds]);
});
afterAll(() => cluster.stop());

const seriesOf = async (manager, pattern) =>
  (await manager.metrics()).filter(({ name }) => pattern.test(name));

/** An object's series, as `{ metric: value }` with its reason. */
async function about(name, namespace = 'default') {
  const series = (await seriesOf(leader, LEADER_ONLY)).filter(
    ({ labels }) => labels.name === name && labels.object_namespace === namespace,
  );
  const reason = series.find(({ labels }) => labels.reason)?.labels.reason;
  return {
    ...Object.fromEntries(series.map(({ name, value }) => [name.replace('tutti_', ''), value])),
    reason,
  };
}

const shows = (name, namespace, expected) =>
  eventually(async () => expect(await about(name, namespace)).toMatchObject(expected));

test('objects are counted by API group, kind and phase', async () => {
  await eventually(async () => {
    const counts = (await seriesOf(leader, /^tutti_objects$/)).filter(({ value }) => value > 0);
    expect(
      counts.map(({ labels: { group, kind, phase }, value }) => `${kind}.${group} ${phase} ${value}`),
    ).toEqual([
      'Cluster.dask.charmtx.com Ready 1',
      'PodGroup.scheduling.x-k8s.io Running 1',
      'PodGroup.scheduling.sigs.k8s.io Pending 1',
      'DSWorker.ds.apache.dolphinscheduler.dev Finished 1',
      'RuntimeTaskGroup.operator.kubeadm.x-k8s.io Running 1',
      'RuntimeTask.operator.kubeadm.x-k8s.io Pending 2',
    ]);
  });
});

test('each object shows whether it is Ready, why not, and its workers', async () => {
  const ready = { object_ready: 1, object_awaiting_ready: 0 };
  await shows('example', 'default', {
    ...ready,
    dask_workers_wanted: 3,
    dask_workers_ready: 3,
    dask_workers_retiring: 0,
  });
  await shows('etl', 'default', { ...ready, dsworker_workers_wanted: 2, dsworker_workers_ready: 2 });
  await shows('roll-call', '', { object_ready: 0, object_awaiting_ready: 1, reason: 'NoAgent' });
});

test('a PodGroup awaits readiness only once a member is kept waiting', async () => {
  const namespace = await cluster.createNamespace();
  await cluster.client.create(PodGroups, { metadata: { namespace, name: 'pair' }, spec: { minMember: 2 } });
  await shows('pair', namespace, { object_ready: 0, object_awaiting_ready: 0, reason: 'WaitingForMembers' });
  const labels = { 'scheduling.x-k8s.io/pod-group': 'pair' };
  await cluster.client.create(Pods, buildPod({ namespace, name: 'one', labels }));
  await shows('pair', namespace, { object_ready: 0, object_awaiting_ready: 1, reason: 'WaitingForMembers' });
});

test("missing workers show, a pause excuses them, and a deleted object's series vanish", async () => {
  const namespace = await cluster.createNamespace();
  cluster.nodes.keepUnready(({ metadata }) => metadata.namespace === namespace);
  const { metadata } = await createWorkers(cluster, namespace, 'short', 2);
  const missing = { object_ready: 0, dsworker_workers_wanted: 2, dsworker_workers_ready: 0 };
  await shows('short', namespace, { ...missing, object_awaiting_ready: 1, reason: 'WorkersNotReady' });
  await cluster.client.patch(DSWorkers, metadata, { spec: { paused: true } });
  await shows('short', namespace, { ...missing, object_awaiting_ready: 0, reason: 'Paused' });
  await cluster.client.delete(DSWorkers, metadata);
  await eventually(async () => expect(await about('short', namespace)).toEqual({}));
});

test("no label is a pod's name or one of Prometheus's own, and promtool finds no fault", async () => {
  const pods = (await cluster.client.list(Pods)).map(({ metadata }) => metadata.name);
  const labels = (await seriesOf(leader, /^tutti_/)).flatMap(({ labels }) => Object.entries(labels));
  const reserved = ['namespace', 'job', 'instance', 'pod', 'service'];
  expect(labels.filter(([name, value]) => reserved.includes(name) || pods.includes(value))).toEqual([]);

  const text = await (await fetch(`${await leader.url('metrics')}/metrics`)).text();
  const stdin = `${text.match(/^(# \w+ )?tutti_.*/gm).join('\n')}\n`;
  expect(await cluster.plane.sandbox.run(await ensurePromtool(), ['check', 'metrics'], { stdin })).toBe('');
});

test('a standby reports its caches and no object', async () => {
  expect(await seriesOf(standby, LEADER_ONLY)).toEqual([]);
  expect(await seriesOf(standby, /^tutti_leading$/)).toMatchObject([{ value: 0 }]);
  const resource = 'podgroups.scheduling.sigs.k8s.io';
  for (const manager of [leader, standby])
    await eventually(async () =>
      expect(await manager.metric('tutti_informer_objects', { resource })).toBe(1),
    );
});

test('a watch that reconnects and delivers nothing grows stale, and one that cannot connect says so', async () => {
  const [watch, labels] = [
    { path: '/dsworkers', watch: true },
    { resource: 'dsworkers.ds.apache.dolphinscheduler.dev' },
  ];
  const staleness = () => standby.metric('tutti_informer_staleness_seconds', labels);
  const failing = (value) =>
    eventually(async () => expect(await standby.metric('tutti_informer_failing', labels)).toBe(value));
  const hold = proxy.holdWatches(watch);
  await eventually(async () => expect(await staleness()).toBeGreaterThan(5));
  const refusal = proxy.respond(watch, { code: 500 });
  proxy.cutWatches(watch);
  await failing(1);
  refusal.remove();
  await failing(0);
  expect(await staleness()).toBeGreaterThan(5);

  hold();
  await expectReady(cluster, DSWorkers, await createWorkers(cluster, 'default', 'news', 0));
  await eventually(async () => {
    const metadata = { annotations: { touched: String(Date.now()) } };
    await cluster.client.patch(DSWorkers, { namespace: 'default', name: 'news' }, { metadata });
    expect(await staleness()).toBeLessThan(5);
  });
});

test('a new leader reports the same objects, and counts nothing again', async () => {
  const gauges = /^tutti_(object|dask_workers|dsworker)/;
  const sorted = async (manager) =>
    (await seriesOf(manager, gauges)).map((one) => JSON.stringify(one)).sort();
  await leader.idle();
  const before = await sorted(leader);
  await leader.stop();
  await eventually(async () => expect(await sorted(standby)).toEqual(before));
  await standby.idle();
  const counters = await seriesOf(standby, /^tutti_(dask|podgroup|runtimetaskgroup)_.*_(total|count)$/);
  expect(counters.map(({ value }) => value)).toEqual(Array(4 + 4 + 3).fill(0));
});
