import { afterAll, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { Deployments, Leases, Nodes, type Pod, Pods, type PodSpec } from '@tutti/kube';
import {
  buildPod,
  eventsOf,
  eventually,
  findCondition,
  type PodHandle,
  startTestCluster,
  type TestCluster,
} from '../src/index.ts';

let cluster: TestCluster;
let namespace: string;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: ['a', { name: 'b', labels: { disk: 'fast' } }] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  namespace = await cluster.createNamespace();
});

const create = (name: string, spec?: Partial<PodSpec>): Promise<Pod> =>
  cluster.client.create(Pods, buildPod({ namespace, name }, spec));
const read = (name: string): Promise<Pod> => cluster.client.get(Pods, { namespace, name });
const inThisNamespace = (): ((pod: Pod) => boolean) => {
  const own = namespace;
  return (pod) => pod.metadata.namespace === own;
};

function reaches(name: string, phase: string, ready: 'True' | 'False'): Promise<Pod> {
  return eventually(async () => {
    const pod = await read(name);
    expect([pod.status?.phase, findCondition(pod, 'Ready')?.status]).toEqual([phase, ready]);
    return pod;
  });
}

const isGone = (name: string): Promise<void> =>
  eventually(async () => expect(await cluster.client.find(Pods, { namespace, name })).toBeUndefined());

function recordWorkload(onStart?: (handle: PodHandle) => void): { handles: PodHandle[]; stops: number } {
  const record = { handles: [] as PodHandle[], stops: 0 };
  cluster.nodes.addWorkload({
    matches: inThisNamespace(),
    start(_pod, handle) {
      record.handles.push(handle);
      onStart?.(handle);
      return () => void record.stops++;
    },
  });
  return record;
}

test("a Deployment's pods get distinct loopback addresses, and go with it", async () => {
  const labels = { app: 'web' };
  const { spec } = buildPod({ name: 'web' }, { nodeSelector: { disk: 'fast' } });
  const { metadata } = await cluster.client.create(Deployments, {
    metadata: { namespace, name: 'web' },
    spec: { replicas: 3, selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  });
  await eventually(async () =>
    expect((await cluster.client.get(Deployments, metadata)).status?.availableReplicas).toBe(3),
  );

  const pods = await cluster.client.list(Pods, { namespace });
  expect(new Set(pods.map((pod) => pod.status?.podIP)).size).toBe(3);
  for (const pod of pods) {
    expect(pod).toMatchObject({
      spec: { nodeName: 'b' },
      status: { podIP: expect.stringMatching(/^127\./) },
    });
    await eventually(async () =>
      expect(await eventsOf(cluster.client, pod)).toMatchObject([{ reason: 'Scheduled' }]),
    );
  }

  await cluster.client.delete(Deployments, metadata);
  await eventually(async () => expect(await cluster.client.list(Pods, { namespace })).toEqual([]));
});

test('a pod stays Pending, then unready, until each rule is lifted', async () => {
  const letStart = cluster.nodes.keepPending(inThisNamespace());
  const letBeReady = cluster.nodes.keepUnready(inThisNamespace());
  await create('slow');
  const pending = await reaches('slow', 'Pending', 'False');
  expect(pending.status?.containerStatuses?.[0]?.state).toEqual({ waiting: { reason: 'ImagePullBackOff' } });
  letStart();
  await reaches('slow', 'Running', 'False');
  letBeReady();
  await reaches('slow', 'Running', 'True');
});

test('steering a pod has taken effect when the call returns', async () => {
  await cluster.nodes.setReady(await create('unready'), false);
  await cluster.nodes.succeed(await create('done'));
  await cluster.nodes.fail(await create('failed'), 3);
  await cluster.nodes.evict(await create('evicted'));

  expect(findCondition(await read('unready'), 'Ready')?.status).toBe('False');
  expect((await read('done')).status?.phase).toBe('Succeeded');
  expect((await read('failed')).status).toMatchObject({
    phase: 'Failed',
    containerStatuses: [{ state: { terminated: { exitCode: 3 } } }],
  });
  expect((await read('evicted')).status).toMatchObject({ phase: 'Failed', reason: 'Evicted' });
});

test('a held deletion keeps the pod and its workload until it is released', async () => {
  const workload = recordWorkload();
  const release = cluster.nodes.holdDeletion((pod) => pod.metadata.name === 'held');
  for (const name of ['held', 'free']) {
    await create(name);
    await cluster.client.delete(Pods, (await reaches(name, 'Running', 'True')).metadata);
  }
  await isGone('free');
  expect(await read('held')).toMatchObject({
    metadata: { deletionTimestamp: expect.any(String) },
    status: { phase: 'Running' },
  });
  expect(workload.stops).toBe(1);

  release();
  await isGone('held');
  expect(workload.stops).toBe(2);
});

test('a workload decides when its pod is ready and how it ends', async () => {
  const workload = recordWorkload((handle) => handle.setReady(false));
  await create('job', { restartPolicy: 'Never' });
  const pod = await reaches('job', 'Running', 'False');
  const [handle] = workload.handles;
  expect(handle?.ip).toBe(pod.status?.podIP);
  handle?.setReady();
  await reaches('job', 'Running', 'True');
  handle?.exit(0);
  await reaches('job', 'Succeeded', 'False');
  expect(workload.stops).toBe(1);
});

test('a workload that exits is started again if the restart policy says so', async () => {
  const workload = recordWorkload();
  await create('server');
  await reaches('server', 'Running', 'True');
  workload.handles[0]?.exit(1);
  await eventually(async () =>
    expect((await read('server')).status?.containerStatuses).toMatchObject([
      { ready: true, restartCount: 1 },
    ]),
  );
  expect([workload.handles.length, workload.stops]).toEqual([2, 1]);
});

test('a workload that cannot start fails its pod and is reported', async () => {
  cluster.nodes.addWorkload({
    matches: inThisNamespace(),
    start: () => Promise.reject(new Error('no port')),
  });
  await create('broken');
  await reaches('broken', 'Failed', 'False');
  expect(cluster.nodes.problems.splice(0)).toEqual([expect.stringMatching(/broken.*no port/)]);
});

test('a node added later runs the pods that waited for it, renews its lease, and takes its pods with it', async () => {
  await create('early', { nodeName: 'c' });
  expect(findCondition(await cluster.nodes.add('c'), 'Ready')?.status).toBe('True');
  await reaches('early', 'Running', 'True');

  const renewTime = async (): Promise<string | undefined> =>
    (await cluster.client.get(Leases, { namespace: 'kube-node-lease', name: 'c' })).spec?.renewTime;
  const first = await renewTime();
  await eventually(async () => expect(await renewTime()).not.toBe(first));

  await cluster.nodes.remove('c');
  expect(await cluster.client.find(Nodes, { name: 'c' })).toBeUndefined();
  await isGone('early');
  await create('late', { nodeName: 'c' });
  await isGone('late');
});

test('the nodes carry on after the API server restarts', async () => {
  await cluster.restartApiServer();
  await eventually(() => create('after', { nodeName: 'a' }));
  expect((await reaches('after', 'Running', 'True')).spec.nodeName).toBe('a');
});
