import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import {
  ConfigMaps,
  CustomResourceDefinitions,
  Nodes,
  PersistentVolumeClaims,
  PersistentVolumes,
  Pods,
  ResourceQuotas,
} from '@tutti/kube';
import {
  chartArguments,
  eventually,
  expectNoWritesAtRest,
  MANAGER_USER,
  type Manager,
  RELEASE,
  RELEASE_NAMESPACE,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { TOPOLOGY_ANNOTATION } from '../src/admission/annotations.ts';
import { CURRENT, LEGACY } from '../src/apis.ts';
import { type ProvisioningRequest, ProvisioningRequests } from '../src/scale-up/kinds.ts';
import { Arena, asking, GPU, ONE_GPU } from './arena.ts';
import { minimalCrd, StandInAutoscaler } from './stand-in-autoscaler.ts';
import { addJob } from './workloads.ts';

const LACKS = 'DoesNotFit';
const ZONE = 'topology.kubernetes.io/zone';

let cluster: TestCluster;
let manager: Manager;
let arena: Arena;
let autoscaler: StandInAutoscaler;

beforeAll(async () => {
  // A quota's refusal is a 403.
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [], allowForbidden: true });
});
afterEach(async () => {
  await manager.stop();
  await cluster.kubectl(['delete', 'podgroups.scheduling.x-k8s.io', '--all', '-n', arena.namespace]);
});
afterAll(() => cluster.stop());

async function run(mode: string, ...args: string[]): Promise<void> {
  manager = await cluster.startManager({ args: [`--podgroup-scale-up=${mode}`, ...args] });
}

async function setUp(mode: string, ...gpus: number[]): Promise<void> {
  arena = await Arena.withGpus(cluster, ...gpus);
  autoscaler = new StandInAutoscaler(cluster, arena);
  await run(mode);
}

async function serveRequests(): Promise<void> {
  await cluster.client.apply(CustomResourceDefinitions, minimalCrd(ProvisioningRequests));
}

test("Cluster Autoscaler's status is noticed, in any namespace", async () => {
  await setUp('auto');
  await arena.gang('train', 2);
  await arena.says('train', LACKS);
  const metadata = { namespace: 'default', name: 'cluster-autoscaler-status' };
  await cluster.client.create(ConfigMaps, { metadata });
  await autoscaler.addNodesForPods(2);
  await arena.isPlaced('train', 2);
  await cluster.client.delete(ConfigMaps, metadata);
});

test('placeholders cost no writes at rest, are left to their own release, and go with a group that went unseen', async () => {
  await setUp('placeholders', 1);
  await arena.gang('train', 3);
  await eventually(async () => expect(await autoscaler.placeholders()).toHaveLength(3));
  await autoscaler.unschedulable(2);
  await arena.says('train', LACKS, 'ask for nodes');
  await expectNoWritesAtRest(cluster, manager);

  await manager.stop();
  await cluster.kubectl(['delete', 'podgroups.scheduling.x-k8s.io,pods', '--all', '-n', arena.namespace]);
  await run('placeholders', '--podgroup-placeholder-template=other-placeholder');
  await manager.idle();
  expect(await autoscaler.placeholders()).toHaveLength(3);
  await manager.stop();
  await run('placeholders');
  await autoscaler.isLeftAlone(false);
});

test('a placeholder gives way to any pod, comes back, and goes with its group', async () => {
  await setUp('placeholders', 1);
  await arena.group('train', { minMember: 2 }, undefined, LEGACY);
  await arena.add('train', 2, ONE_GPU, LEGACY);
  await eventually(async () => expect(await autoscaler.placeholders()).toHaveLength(2));
  await autoscaler.unschedulable(1);
  const [passer] = await arena.add(undefined, 1);
  await eventually(async () =>
    expect((await cluster.client.get(Pods, passer!.metadata)).spec.nodeName).toBeDefined(),
  );
  await autoscaler.unschedulable(2);
  await cluster.client.delete(LEGACY.kind, { namespace: arena.namespace, name: 'train' });
  await autoscaler.isLeftAlone(false);
});

test('placeholders go when their namespace is no longer served', async () => {
  await setUp('placeholders');
  await arena.gang('train', 2);
  await autoscaler.unschedulable(2);
  await manager.stop();
  await run('placeholders', '--namespaces=default');
  await autoscaler.isLeftAlone(false);
});

test("placeholders keep to one rack, to their volume's zone and apart", async () => {
  await setUp('placeholders');
  for (const [rack, zone] of [
    ['a', 'east'],
    ['b', 'west'],
    ['c', 'west'],
  ] as const)
    await arena.addNode({ capacity: { [GPU]: '4' }, labels: { rack, [ZONE]: zone } });
  const { namespace } = arena;
  const size = { accessModes: ['ReadWriteMany'], storageClassName: '' };
  const inWest = { matchExpressions: [{ key: ZONE, operator: 'In', values: ['west'] }] };
  await cluster.client.create(PersistentVolumes, {
    metadata: { name: 'data' },
    spec: {
      ...size,
      capacity: { storage: '1Gi' },
      csi: { driver: 'example.com', volumeHandle: 'data' },
      claimRef: { namespace, name: 'data' },
      nodeAffinity: { required: { nodeSelectorTerms: [inWest] } },
    },
  });
  await cluster.client.create(PersistentVolumeClaims, {
    metadata: { namespace, name: 'data', annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } },
    spec: { ...size, volumeName: 'data', resources: { requests: { storage: '1Gi' } } },
  });
  const apart = { topologyKey: 'kubernetes.io/hostname', labelSelector: { matchLabels: { group: 'train' } } };
  await arena.group('train', { minMember: 2 }, { [TOPOLOGY_ANNOTATION]: 'rack' });
  await arena.add('train', 2, {
    ...ONE_GPU,
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] } },
    volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }],
  });

  await eventually(async () => expect(await autoscaler.placeholders()).toHaveLength(2));
  await autoscaler.unschedulable(1);
  const { spec } = (await autoscaler.placeholders()).find((pod) => pod.spec.nodeName)!;
  const { labels } = (await cluster.client.get(Nodes, { name: spec.nodeName! })).metadata;
  expect(labels?.[ZONE]).toBe('west');
  expect(spec.volumes).toBeUndefined();
  await autoscaler.addNodesForPods(1, { rack: labels!.rack!, [ZONE]: 'west' });
  await arena.isPlaced('train', 2);
  await autoscaler.isLeftAlone(false);
});

test('a gang for one rack that must be near another pod gets its nodes', async () => {
  await setUp('placeholders');
  const labels = { rack: 'a', [ZONE]: 'east' };
  await arena.addNode({ capacity: { [GPU]: '2' }, labels });
  const db = arena.draft(undefined, ONE_GPU);
  await cluster.client.create(Pods, { ...db, metadata: { ...db.metadata, labels: { app: 'db' } } });
  const near = { topologyKey: ZONE, labelSelector: { matchLabels: { app: 'db' } } };
  await arena.group('train', { minMember: 3 }, { [TOPOLOGY_ANNOTATION]: 'rack' });
  await arena.add('train', 3, {
    ...ONE_GPU,
    affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [near] } },
  });
  // The scheduler binds one, so an autoscaler's simulation can place the others.
  await eventually(async () =>
    expect((await autoscaler.placeholders()).filter(({ spec }) => spec.nodeName)).toHaveLength(1),
  );
  await autoscaler.addNodesForPods(2, labels);
  await arena.isPlaced('train', 3);
  await autoscaler.isLeftAlone(false);
});

test('what keeps a gang from asking is said', async () => {
  await setUp('provisioning-request');
  await arena.gang('train', 2);
  await arena.says('train', LACKS, 'the cluster serves no ProvisioningRequest');
  await manager.stop();
  await run('placeholders', '--podgroup-placeholder-template=other-placeholder');
  await arena.says('train', LACKS, 'other-placeholder');
  await manager.stop();

  const metadata = { namespace: RELEASE_NAMESPACE, name: 'no-pods' };
  await cluster.client.create(ResourceQuotas, { metadata, spec: { hard: { pods: '0' } } });
  await eventually(async () =>
    expect((await cluster.client.get(ResourceQuotas, metadata)).status?.used).toBeDefined(),
  );
  await run('placeholders');
  await arena.says('train', LACKS, /Cannot create a placeholder pod: .*exceeded quota: no-pods$/);
  await cluster.client.delete(ResourceQuotas, metadata);
});

test('a request is made again after a failure and for other members, and goes when the mode changes', async () => {
  await serveRequests();
  await setUp('provisioning-request');
  await arena.gang('train', 2);
  const after = (earlier: ProvisioningRequest) =>
    eventually(async () => {
      const request = await autoscaler.onlyRequest();
      expect(request.metadata.name).not.toBe(earlier.metadata.name);
      return request;
    });
  const first = await autoscaler.onlyRequest();
  await autoscaler.answer(first, { type: 'Failed', reason: 'OutOfStock', message: 'no GPUs' });
  await arena.says('train', LACKS, 'ended as Failed (OutOfStock: no GPUs) and will be made again');
  const second = await after(first);
  await autoscaler.answer(second);
  await arena.says('train', LACKS, 'the autoscaler has accepted');
  await expectNoWritesAtRest(cluster, manager);

  await cluster.client.patch(CURRENT.kind, (await arena.read('train')).metadata, { spec: { minMember: 3 } });
  await arena.add('train', 1);
  expect((await after(second)).spec.podSets).toMatchObject([{ count: 3 }]);

  await manager.stop();
  await run('placeholders');
  await autoscaler.unschedulable(3);
  await eventually(async () => expect(await autoscaler.requests()).toEqual([]));
  await manager.stop();
  await run('off');
  await autoscaler.isLeftAlone();
});

test('a request stays while a later Job of the group starts', async () => {
  await serveRequests();
  await setUp('auto', 2);
  await arena.group('train', { minMember: 2 });
  await addJob(cluster, arena, 'train', { name: 'large', parallelism: 2, pod: asking({ [GPU]: '4' }) });
  const { metadata } = await autoscaler.onlyRequest();
  await addJob(cluster, arena, 'train', { name: 'small', parallelism: 2 });
  await eventually(async () => expect((await arena.read('train')).status?.admission?.placed).toBe(true));
  await arena.says('train', LACKS, 'asks for nodes');
  expect((await autoscaler.onlyRequest()).metadata.uid).toBe(metadata.uid);
});

test('a gang that no one node group can take is told what to check', async () => {
  await serveRequests();
  await setUp('auto');
  await arena.gang('train', 3);
  await autoscaler.findNoCapacity(await autoscaler.onlyRequest());
  await arena.says('train', LACKS, /is not provisioned yet \(CapacityIsNotFound\).*check the maximum size/);
});

test('a mixed gang that turns to placeholders gets its nodes only once', async () => {
  await serveRequests();
  await setUp('auto');
  await arena.group('mixed', { minMember: 4 });
  await arena.add('mixed', 3);
  await arena.add('mixed', 1, asking({ [GPU]: '1', cpu: '2' }));
  await autoscaler.findNoCapacity(await autoscaler.onlyRequest());
  await autoscaler.unschedulable(4);
  await manager.idle();
  await autoscaler.retryRequests();
  expect(await cluster.client.list(Nodes, { labelSelector: `arena=${arena.namespace}` })).toEqual([]);
  await autoscaler.addNodesForPods(4);
  await arena.isPlaced('mixed', 4);
  await autoscaler.isLeftAlone();
});

test('the chart takes placeholders and rights away with off, and on an uninstall', async () => {
  const upgrade = (scaleUp: string) =>
    cluster.helm(chartArguments(['podgroup'], { replicas: 0, 'controllers.podgroup.scaleUp': scaleUp }));
  const mayCreate = (resource: string) =>
    cluster
      .kubectl(['auth', 'can-i', 'create', resource, '-n', RELEASE_NAMESPACE, `--as=${MANAGER_USER}`])
      .then(
        () => true,
        () => false,
      );
  const rights = () => Promise.all(['pods', 'podtemplates', 'provisioningrequests'].map(mayCreate));
  await setUp('placeholders');
  await arena.gang('train', 2);
  await autoscaler.unschedulable(2);
  await manager.stop();
  expect(await rights()).toEqual([true, true, true]);
  await upgrade('off');
  await autoscaler.isLeftAlone();
  await eventually(async () => expect(await rights()).toEqual([false, false, false]));

  await upgrade('placeholders');
  await run('placeholders');
  await autoscaler.unschedulable(2);
  await manager.stop();
  await cluster.helm(['uninstall', RELEASE, '-n', RELEASE_NAMESPACE]);
  await autoscaler.isLeftAlone();
});
