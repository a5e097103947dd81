// Two releases with the chart's own roles, each serving one team, share the cluster's one node.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Deployments, Pods } from '@tutti/kube';
import { buildPod, eventually, RELEASE, RELEASE_NAMESPACE, startTestCluster } from '@tutti/testing';
import { createGroup, expectLog, expectReconciled, PodGroups, podsIn } from '../fixtures.ts';
import { CHART } from './helm.ts';

const GPU = 'nvidia.com/gpu';
const ONLY_PODGROUP = ['dask', 'dsworker'].map((name) => `--set=controllers.${name}.enabled=false`);
let cluster;

const install = (release, namespaces, ...args) =>
  cluster.helm([
    ...['upgrade', '--install', release, CHART, '-n', RELEASE_NAMESPACE, '--set=replicas=0'],
    ...[...ONLY_PODGROUP, `--set=namespaces={${namespaces}}`, ...args],
  ]);

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [{ name: 'shared', capacity: { [GPU]: '2' } }],
    allowForbidden: true,
  });
  for (const name of ['a', 'b', 'spare', 'foreign']) await cluster.createNamespace(name);
  await install(RELEASE, 'a,spare');
  await install('second', 'b', '--set=crds.install=false');
});
afterAll(() => cluster.stop());

async function startAsDeployed(name) {
  const account = { namespace: RELEASE_NAMESPACE, name };
  const { spec } = await cluster.client.get(Deployments, account);
  return cluster.startManager({
    kubeconfig: await cluster.serviceAccountKubeconfig(account),
    args: [...spec.template.spec.containers[0].args, `--leader-election-namespace=${RELEASE_NAMESPACE}`],
  });
}

function createPod(metadata, spec) {
  const containers = [{ name: 'main', image: 'example', resources: { limits: { [GPU]: '1' } } }];
  return cluster.client.create(Pods, buildPod(metadata, { containers, ...spec }));
}

async function createGang(namespace) {
  await cluster.client.create(PodGroups, { metadata: { namespace, name: 'gang' }, spec: { minMember: 2 } });
  const labels = { 'scheduling.x-k8s.io/pod-group': 'gang' };
  for (const name of ['first', 'second'])
    await createPod({ namespace, name, labels }, { schedulingGates: [{ name: 'tutti.operator/gang' }] });
}

const expectQueued = (namespace) =>
  eventually(async () => {
    const { status } = await cluster.client.get(PodGroups, { namespace, name: 'gang' });
    const gates = (await podsIn(cluster, namespace)).flatMap(({ spec }) => spec.schedulingGates ?? []);
    expect([status.admission.state, gates.length]).toEqual(['Queued', 2]);
  });
const expectPlaced = (namespace) =>
  eventually(async () =>
    expect((await podsIn(cluster, namespace)).map(({ spec }) => spec.nodeName)).toEqual(['shared', 'shared']),
  );

test("a gang waits for room that an unmanaged namespace or the other release's gang holds", async () => {
  const managers = await Promise.all([RELEASE, 'second'].map(startAsDeployed));
  const foreign = await createPod({ namespace: 'foreign', name: 'pod' }, { nodeName: 'shared' });
  await createGang('a');
  await expectQueued('a');
  await cluster.nodes.succeed(foreign.metadata);
  await expectPlaced('a');

  await createGang('b');
  await expectQueued('b');
  for (const { metadata } of await podsIn(cluster, 'a')) await cluster.nodes.succeed(metadata);
  await expectPlaced('b');
  for (const manager of managers) {
    expect(await cluster.audit.forbidden({ by: manager })).toEqual([]);
    await manager.stop();
  }
});

test('a forbidden namespace is reported and waits, although its pods can still be read', async () => {
  await cluster.kubectl(['delete', 'rolebindings', '-n=spare', '--selector=app.kubernetes.io/name=tutti']);
  const waiting = await createGroup(cluster, 'spare', 'waiting');
  const manager = await startAsDeployed(RELEASE);
  await expectLog(manager, /^Cannot serve the namespace spare for now/);
  await expectReconciled(cluster, await createGroup(cluster, 'a', 'meanwhile'));
  expect(await manager.metric('tutti_namespace_usable', { object_namespace: 'spare' })).toBe(0);

  await install(RELEASE, 'a,spare');
  await expectReconciled(cluster, waiting);
});
