// With default settings and `namespaces`, on a cluster that gets first one autoscaler and then another.
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import {
  CustomResourceDefinitions,
  Namespaces,
  type Pod,
  Pods,
  type PodSpec,
  ResourceQuotas,
} from '@tutti/kube';
import {
  buildPod,
  chartArguments,
  eventually,
  MANAGER_USER,
  type Manager,
  RELEASE_NAMESPACE,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { CURRENT } from '../src/apis.ts';
import { NodePools, ProvisioningRequests } from '../src/scale-up/kinds.ts';
import { Arena, asking, GPU, ONE_GPU } from './arena.ts';
import { minimalCrd, StandInAutoscaler } from './stand-in-autoscaler.ts';

let cluster: TestCluster;
let manager: Manager;
const arenas: Arena[] = [];

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [], crds: [minimalCrd(NodePools)] });
  for (let count = 0; count < 5; count++) arenas.push(await Arena.create(cluster, []));
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  await cluster.client.patch(Namespaces, { name: RELEASE_NAMESPACE }, { metadata: { labels } });
  const namespaces = arenas.map(({ namespace }) => namespace);
  await cluster.helm(
    chartArguments(['podgroup'], { replicas: 0, namespaces, 'networkPolicy.enabled': true }),
  );
  manager = await cluster.startManager({ args: [`--namespaces=${namespaces.join(',')}`] });
});
afterAll(() => cluster.stop());

async function setUp(...gpus: number[]): Promise<[Arena, StandInAutoscaler]> {
  const arena = arenas.pop()!;
  for (const count of gpus) await arena.addNode({ capacity: { [GPU]: String(count) } });
  return [arena, new StandInAutoscaler(cluster, arena)];
}

/** Leaves no quota beyond the gang's own. Returns a check that no more is used. */
async function limitTo({ namespace }: Arena, pods: number): Promise<() => Promise<void>> {
  const hard = { pods: String(pods), [`requests.${GPU}`]: String(pods) };
  const { metadata } = await cluster.client.create(ResourceQuotas, {
    metadata: { namespace, name: 'team' },
    spec: { hard },
  });
  const used = async () => (await cluster.client.get(ResourceQuotas, metadata)).status?.used;
  await eventually(async () => expect(await used()).toBeDefined());
  return () => eventually(async () => expect(await used()).toEqual(hard));
}

test('nothing is asked for until an autoscaler is seen, and then placeholders bring the nodes', async () => {
  const [arena, autoscaler] = await setUp(1);
  const usesJustItsOwn = await limitTo(arena, 4);
  await arena.gang('train', 4);
  const { message } = await arena.says('train', 'DoesNotFit');
  await manager.idle();
  expect(message).not.toMatch(/placeholder|autoscaler/);
  expect(await autoscaler.placeholders()).toEqual([]);

  await cluster.client.create(NodePools, { metadata: { name: 'gpus' } });
  await arena.says('train', 'DoesNotFit', 'placeholder pods in namespace tutti-system ask for nodes');
  await autoscaler.unschedulable(3);
  await usesJustItsOwn();
  expect(await arena.census('train')).toEqual({ gated: 4, bound: 0 });
  await autoscaler.addNodesForPods(3);
  await arena.isPlaced('train', 4);
  await autoscaler.isLeftAlone(false);
});

describe('with Karpenter', () => {
  test.concurrent('two gangs ask for nodes of their own, and members that cannot preempt start', async () => {
    const [arena, autoscaler] = await setUp();
    await cluster.kubectl(['create', 'priorityclass', 'meek', '--value=0', '--preemption-policy=Never']);
    for (const name of ['first', 'second'])
      await eventually(() => arena.add(name, 1, { ...ONE_GPU, priorityClassName: 'meek' }));
    for (const name of ['first', 'second']) {
      await arena.add(name, 1, { ...ONE_GPU, priorityClassName: 'meek' });
      await arena.group(name, { minMember: 2 });
    }
    await autoscaler.addNodesForPods(4);
    await arena.isPlaced('first', 2);
    await arena.isPlaced('second', 2);
    await autoscaler.isLeftAlone(false);
  });

  test.concurrent('members that need a node each ask for one each, under the restricted level', async () => {
    const [arena, autoscaler] = await setUp(8);
    const [container] = ONE_GPU.containers;
    await arena.gang('ports', 2, {
      containers: [{ ...container!, ports: [{ containerPort: 80, hostPort: 8080 }] }],
    });
    await autoscaler.addNodesForPods(1);
    await arena.isPlaced('ports', 2);
    await autoscaler.isLeftAlone(false);
  });

  test.concurrent('in its own namespace the manager can make placeholders and no other pod', async () => {
    const [arena, autoscaler] = await setUp();
    await arena.gang('train', 1);
    const [{ spec }] = (await autoscaler.unschedulable(1)) as [Pod];
    const [pause] = spec.containers;
    // OpenShift would refuse it.
    expect(spec.securityContext?.runAsUser).toBeUndefined();
    const asManager = (namespace: string, change: Partial<PodSpec>) => {
      const pod = {
        apiVersion: 'v1',
        kind: 'Pod',
        ...buildPod({ namespace, name: 'try' }, { ...spec, ...change }),
      };
      return cluster.kubectl(
        ['create', '--dry-run=server', `--as=${MANAGER_USER}`, '-f-'],
        JSON.stringify(pod),
      );
    };
    await asManager(RELEASE_NAMESPACE, {});
    await expect(asManager(arena.namespace, {})).rejects.toThrow('cannot create resource "pods"');
    const changes = [
      { serviceAccountName: 'tutti', serviceAccount: 'tutti' },
      { automountServiceAccountToken: true },
      { volumes: [{ name: 'secret', secret: { secretName: 'any' } }] },
      { containers: [{ ...pause!, image: 'example' }] },
      { containers: [{ ...pause!, command: ['sh'] }] },
    ];
    await Promise.all(
      changes.map((change) =>
        eventually(() => expect(asManager(RELEASE_NAMESPACE, change)).rejects.toThrow('and nothing else')),
      ),
    );

    const other = { ...spec, priorityClassName: undefined, priority: undefined, preemptionPolicy: undefined };
    await cluster.client.create(Pods, buildPod({ namespace: RELEASE_NAMESPACE, name: 'other' }, other));
    await expect(
      cluster.kubectl(['delete', 'pod', 'other', '-n', RELEASE_NAMESPACE, `--as=${MANAGER_USER}`]),
    ).rejects.toThrow('only its placeholders');
    await cluster.client.delete(CURRENT.kind, { namespace: arena.namespace, name: 'train' });
    await autoscaler.isLeftAlone(false);
  });
});

test('once ProvisioningRequests are served, one takes the place of the placeholders', async () => {
  const [arena, autoscaler] = await setUp();
  const usesJustItsOwn = await limitTo(arena, 3);
  await arena.group('train', { minMember: 3 });
  await arena.add('train', 2);
  await arena.add('train', 1, asking({ [GPU]: '1', cpu: '2' }));
  await autoscaler.unschedulable(3);

  await cluster.client.create(CustomResourceDefinitions, minimalCrd(ProvisioningRequests));
  const request = await autoscaler.onlyRequest();
  expect(request.spec.provisioningClassName).toBe('best-effort-atomic-scale-up.autoscaling.x-k8s.io');
  expect(request.spec.podSets.map(({ count }) => count).sort()).toEqual([1, 2]);
  expect(request.metadata.ownerReferences?.[0]?.uid).toBe((await arena.read('train')).metadata.uid);
  await autoscaler.unschedulable(0);
  await usesJustItsOwn();

  await autoscaler.provision(request);
  await arena.isPlaced('train', 3);
  await autoscaler.isLeftAlone();
});
