import { Deployments, FIELD_MANAGER, type KubeObject, Pods, ReplicaSets, StatefulSets } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DaskJobs, OfficialClusters, WorkerGroups } from '../src/apis/official/kinds.ts';
import { DominoSubject } from './support/domino.ts';
import { hasImage, uidsOf } from './support/fixture.ts';
import { podOf, Site, specOf } from './support/official.ts';

type Workload = KubeObject & { status?: { observedGeneration?: number } };

const PART_OF = 'applyset.kubernetes.io/part-of';
const TRACKING = 'argocd.argoproj.io/tracking-id';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const somebody = () => cluster.client.scoped({ fieldManager: 'somebody' });
const conflictOf = (object: KubeObject) => findCondition(object, 'FieldConflict');

/** The controller-manager may have made a pod for a second replica before that was taken away. */
async function hasOnePodForGood(namespace: string): Promise<void> {
  await eventually(async () => {
    for (const kind of [Deployments, ReplicaSets, StatefulSets])
      for (const { metadata, status } of await cluster.client.list<Workload>(kind, { namespace }))
        expect(status?.observedGeneration).toBe(metadata.generation);
    expect(await cluster.client.list(Pods, { namespace })).toHaveLength(1);
  });
}

/** Refuses its deletion, so that it stays Ready, as it does while a busy controller-manager has yet to act. */
async function keepSchedulerPod(namespace: string): Promise<() => Promise<unknown>> {
  await hasOnePodForGood(namespace);
  const head = { apiVersion: 'admissionregistration.k8s.io/v1', metadata: { name: namespace } };
  const rule = { apiGroups: [''], apiVersions: ['v1'], operations: ['DELETE'], resources: ['pods'] };
  const validations = [{ expression: `request.namespace != '${namespace}'` }];
  const items = [
    {
      ...head,
      kind: 'ValidatingAdmissionPolicy',
      spec: { matchConstraints: { resourceRules: [rule] }, validations },
    },
    {
      ...head,
      kind: 'ValidatingAdmissionPolicyBinding',
      spec: { policyName: namespace, validationActions: ['Deny'] },
    },
  ];
  await cluster.kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  await eventually(() =>
    expect(cluster.kubectl(['delete', 'pods', '--all', '-n', namespace, '--dry-run=server'])).rejects.toThrow(
      'denied',
    ),
  );
  return () => cluster.kubectl(['delete', 'validatingadmissionpolicybinding', namespace]);
}

test.concurrent('no child inherits bookkeeping, and pods lose what an earlier release copied', async () => {
  const site = await Site.inNewNamespace(cluster);
  const metadata = { labels: { [PART_OF]: 'set' }, annotations: { [TRACKING]: 'app' } };
  await cluster.client.create(DaskJobs, {
    metadata: { ...site.key, ...metadata },
    spec: { job: { spec: podOf('job') }, cluster: { spec: specOf(1) } },
  });
  await site.reaches(DaskJobs, 'calc', 'Running');
  const pods = async () => [...(await site.workers()), ...(await site.pods('job-runner'))];
  const before = await pods();
  const children = [await site.read(), await site.group(), await site.service(), await site.deployment()];
  for (const child of [...children, ...before, ...(await site.pods('scheduler'))]) {
    expect(child.metadata.labels?.[PART_OF]).toBeUndefined();
    expect(child.metadata.annotations?.[TRACKING]).toBeUndefined();
  }

  const theirs = { 'argocd.argoproj.io/compare-options': 'IgnoreExtraneous' };
  for (const pod of before) {
    await somebody().patch(Pods, pod.metadata, { metadata: { annotations: theirs } });
    await cluster.client.scoped({ fieldManager: FIELD_MANAGER }).patch(Pods, pod.metadata, { metadata });
  }
  await eventually(async () =>
    expect((await pods()).map((pod) => [pod.metadata.labels?.[PART_OF], pod.metadata.annotations])).toEqual(
      before.map((pod) => [undefined, { ...pod.metadata.annotations, ...theirs }]),
    ),
  );
  expect(uidsOf(await pods())).toEqual(uidsOf(before));
});

test.concurrent("a scheduler's Deployment gets no second replica, but may be scaled to 0", async () => {
  const site = await Site.running(cluster, 0);
  const key = site.at('calc-scheduler');
  await somebody().patch(Deployments, key, { spec: { replicas: 2, strategy: { type: 'RollingUpdate' } } });
  await site.hasEvent(await site.read(), 'Warning FieldOverwritten');
  const { spec } = await site.deployment();
  expect([spec?.replicas, spec?.strategy]).toEqual([1, { type: 'Recreate' }]);

  const letPodGo = await keepSchedulerPod(site.namespace);
  await site.kubectl('scale', 'deployment/calc-scheduler', '--replicas=0');
  await eventually(async () => {
    const { metadata, status } = await site.deployment();
    expect(status).toMatchObject({ observedGeneration: metadata.generation, updatedReplicas: 1 });
  });
  // A new generation, so that the status rests on all that.
  await cluster.client.patch(OfficialClusters, site.key, { spec: { idleTimeout: 3600 } });
  await site.reaches(OfficialClusters, 'calc', 'SchedulerScaledToZero');
  await letPodGo();
  expect(conflictOf(await site.read())?.message).toContain('spec.replicas');
  expect((await site.deployment()).spec?.replicas).toBe(0);
  await site.kubectl('scale', 'deployment/calc-scheduler', '--replicas=1');
  await site.reaches(OfficialClusters, 'calc', 'Running');
  expect(conflictOf(await site.read())?.status).toBe('False');
});

test.concurrent("so does a scheduler's StatefulSet", async () => {
  const subject = await DominoSubject.running(cluster, 0);
  await somebody().setScale(StatefulSets, subject.childKey('scheduler'), 2);
  await subject.hasEvent('Warning FieldOverwritten');
  expect((await subject.set('scheduler')).spec?.replicas).toBe(1);

  const letPodGo = await keepSchedulerPod(subject.key.namespace);
  await somebody().setScale(StatefulSets, subject.childKey('scheduler'), 0);
  await subject.reaches('SchedulerScaledToZero');
  await letPodGo();
  await somebody().setScale(StatefulSets, subject.childKey('scheduler'), 1);
  await subject.settles(0);
});

test.concurrent("the workers' StatefulSet gets its strategy and size back, and loses no result", async () => {
  const subject = await DominoSubject.running(cluster, 1);
  const scheduler = dask.schedulerOf(subject.key);
  const keys = scheduler.scatter();
  const spec = { replicas: 3, updateStrategy: { type: 'RollingUpdate' } };
  await somebody().patch(StatefulSets, subject.childKey('worker'), { spec });
  await subject.settles(1);
  expect((await subject.set('worker')).spec?.updateStrategy).toEqual({ type: 'OnDelete' });
  expect([scheduler.keys, scheduler.lost]).toEqual([keys, []]);
});

test.concurrent('workers that another controller insists on are not retired over and over', async () => {
  const subject = await DominoSubject.running(cluster, 1);
  await eventually(async () => {
    await somebody().setScale(StatefulSets, subject.childKey('worker'), 3);
    expect(conflictOf(await subject.read())?.message).toContain('spec.replicas (set by somebody)');
  });
  await eventually(async () => {
    const object = await subject.read();
    expect([object.status?.readyWorkers, object.status?.retiring]).toEqual([3, undefined]);
    expect([findCondition(object, 'Ready')?.status, conflictOf(object)?.status]).toEqual(['True', 'True']);
  });
  await subject.scale(2);
  await subject.settles(2);
});

test.concurrent("the workers' StatefulSet grows again after it is scaled to 0", async () => {
  const subject = await DominoSubject.running(cluster, 1);
  await cluster.kubectl(['scale', '-n', subject.key.namespace, 'sts/calc-dask-worker', '--replicas=0']);
  await subject.hasEvent('Warning FieldOverwritten');
  await subject.settles(1);
});

test.concurrent("a template that the workers' StatefulSet refuses holds up no scaling", async () => {
  const subject = await DominoSubject.running(cluster, 2);
  const [first] = await subject.pods('worker');
  await subject.edit({ worker: { replicas: 1, tolerations: [{ key: 5 }] } });
  expect((await subject.reaches('InvalidSpec')).message).toContain('tolerations.key');
  await eventually(async () => expect(uidsOf(await subject.pods('worker'))).toEqual([first!.metadata.uid]));
  await subject.edit({ worker: { tolerations: null } });
  expect(uidsOf(await subject.settles(1))).toEqual([first!.metadata.uid]);
});

test.concurrent(
  'scaling the default group is no conflict, and another edit to it stays and is one',
  async () => {
    const site = await Site.running(cluster, 1);
    await site.kubectl('scale', 'daskworkers/calc-default', '--replicas=2');
    await site.settles(2);
    await eventually(async () => expect((await site.read()).status?.replicas).toBe(2));
    expect(conflictOf(await site.read())).toBeUndefined();

    const edit = (image: string) => ({ worker: { spec: podOf('worker', { image }) } });
    await somebody().patch(WorkerGroups, site.at('calc-default'), { spec: edit('dask:2') });
    await site.settles(2, 'default', hasImage('dask:2'));
    const { message } = await site.reaches(OfficialClusters, 'calc', 'FieldConflict', 'FieldConflict');
    expect(message).toContain('spec.worker.spec.containers (set by somebody)');
    await site.edit(edit('dask:3'));
    await site.settles(2, 'default', hasImage('dask:3'));
  },
);

test.concurrent('a respelt job undoes no scaling of its cluster and replaces no pod', async () => {
  const site = await Site.inNewNamespace(cluster);
  const clusterWith = (cpu: string) => ({
    spec: specOf(1, { worker: { replicas: 1, spec: podOf('worker', { resources: { limits: { cpu } } }) } }),
  });
  const spec = { job: { spec: podOf('job') }, cluster: clusterWith('100m') };
  await cluster.client.create(DaskJobs, { metadata: site.key, spec });
  await site.reaches(DaskJobs, 'calc', 'Running');
  await site.kubectl('scale', 'dsk/calc', '--replicas=2');
  const workers = await site.settles(2);

  await cluster.client.patch(DaskJobs, site.key, { spec: { cluster: clusterWith('0.1') } });
  await site.reaches(DaskJobs, 'calc', 'Running');
  expect((await site.read()).spec?.worker.replicas).toBe(2);
  await cluster.client.patch(DaskJobs, site.key, { spec: { cluster: { spec: { idleTimeout: 900 } } } });
  await eventually(async () => expect((await site.read()).spec?.idleTimeout).toBe(900));
  await site.reaches(OfficialClusters, 'calc', 'Running');
  expect(uidsOf(await site.settles(2))).toEqual(uidsOf(workers));
  expect(conflictOf(await cluster.client.get(DaskJobs, site.key))).toBeUndefined();
});

test('with all of the above in the cluster, nothing is written at rest', () =>
  expectNoWritesAtRest(cluster, manager));
