import { Jobs, Pods } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  type Manager,
  repositoryPath,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { REQUEUE_ANNOTATION, TOPOLOGY_ANNOTATION } from '../src/admission/annotations.ts';
import { GATE } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { GANG_LABEL } from '../src/job-label/labels.ts';
import { SUSPENDED_FOR } from '../src/job-suspension.ts';
import { Arena, boundMembersAreCounted, GPU, ONE_GPU } from './arena.ts';
import { admitPods, KUEUE_GATE, KueueStandIn, QUEUE_LABEL } from './kueue.ts';
import { awaitJobPolicies, jobIn, LabelledJob, ON_TEMPLATE, uidsOf } from './labelled-job.ts';

let cluster: TestCluster;
let manager: Manager;
let whileDown: LabelledJob;
let byTemplate: LabelledJob;

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    // Any flag gives it an API server of its own. One that has lost a policy never follows its parameters again.
    apiServerFlags: ['--profiling=false'],
  });
  const arena = await Arena.withGpus(cluster, 2);
  await awaitJobPolicies(cluster, arena);
  byTemplate = await LabelledJob.create(cluster, arena, { ...ON_TEMPLATE, name: 'by-template' });
  whileDown = await LabelledJob.create(cluster, arena, { spec: { suspend: true } });
  await eventually(async () => expect((await whileDown.read()).status?.conditions).toHaveLength(1));
  await whileDown.patch({ spec: { suspend: false } });
  for (const job of [whileDown, byTemplate]) {
    await job.hasEvent('FailedCreate', 'until Tutti has made it a gang');
    await job.has({});
  }
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

describe('a labelled Job', () => {
  test.concurrent('has no pods while the manager is down, and is a gang afterwards', async () => {
    await whileDown.has({ held: 3 });
    await byTemplate.has({ held: 3 });
  });

  test.concurrent("is the only kind of workload whose pods the template's label keeps back", async () => {
    const arena = await Arena.create(cluster, []);
    const metadata = { namespace: arena.namespace, name: 'bare', labels: { [GANG_LABEL]: 'true' } };
    const spec = { ...ONE_GPU, nodeSelector: { arena: arena.namespace } };
    await expect(cluster.client.create(Pods, { metadata, spec })).resolves.toBeDefined();
  });

  test.concurrent(
    'waits whole, runs whole at no cost to backoffLimit, and takes its group with it',
    async () => {
      const arena = await Arena.withGpus(cluster, 2);
      const job = await LabelledJob.create(cluster, arena, { spec: { completionMode: 'Indexed' } });
      await job.has({ held: 3 });
      await job.hasEvent('GangPrepared', /^Its pods start as a gang, in PodGroup job-train$/);
      expect(await arena.read('job-train')).toMatchObject({
        metadata: { ownerReferences: [{ uid: job.created.metadata.uid, controller: true }] },
        spec: { minMember: 3 },
      });
      expect((await job.read()).metadata.annotations?.[SUSPENDED_FOR]).toBeUndefined();

      await arena.addNode({ capacity: { [GPU]: '1' } });
      await job.has({ running: 3 });
      await job.completes();
      await cluster.client.delete(Jobs, job.created.metadata);
      await eventually(() => expect(arena.read('job-train')).rejects.toThrow('not found'));
    },
  );

  test.concurrent('gives its group its width and annotations, and gets a deleted group back', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    const annotations = { [TOPOLOGY_ANNOTATION]: 'arena', [REQUEUE_ANNOTATION]: 'true' };
    const job = await LabelledJob.create(cluster, arena, {
      metadata: { annotations },
      spec: { parallelism: 9 },
    });
    await job.has({ held: 3 });
    const group = await arena.read('job-train');
    expect(group).toMatchObject({ metadata: { annotations }, spec: { minMember: 3 } });

    await cluster.client.delete(CURRENT.kind, group.metadata);
    await eventually(() => arena.read('job-train'));
    await job.patch({ metadata: { annotations: { [REQUEUE_ANNOTATION]: null } }, spec: { parallelism: 2 } });
    await job.has({ running: 2 });
    const { metadata, spec } = await arena.read('job-train');
    expect([spec?.minMember, metadata.annotations?.[REQUEUE_ANNOTATION]]).toEqual([2, undefined]);
  });

  test.concurrent('as in the example runs, and is not disturbed by a second apply', async () => {
    const { namespace } = await Arena.withGpus(cluster, 0);
    const apply = ['apply', '--namespace', namespace, '-f', repositoryPath('deploy/examples/gang-job.yaml')];
    await cluster.kubectl(apply);
    const job = new LabelledJob(cluster, await cluster.client.get(Jobs, { namespace, name: 'quartet' }));
    await eventually(async () => expect(await job.groupName()).toBe('job-quartet'));
    await job.has({ running: 4 });
    const { spec } = await job.read();
    await cluster.kubectl(apply);
    await cluster.kubectl([...apply, '--server-side']);
    expect((await job.read()).spec).toEqual(spec);
    await job.completes();
  });

  test.concurrent("takes a name that fits a label, and never somebody else's group", async () => {
    const arena = await Arena.withGpus(cluster, 2);
    await arena.group('job-train', { minMember: 1 });
    for (const name of ['train', 'x'.repeat(63)]) {
      const job = await LabelledJob.create(cluster, arena, { name });
      await job.has({ held: 3 });
      expect((await arena.read(await job.groupName())).spec).toEqual({ minMember: 3 });
    }
    const theirs = await arena.read('job-train');
    expect([theirs.spec, theirs.metadata.ownerReferences]).toEqual([{ minMember: 1 }, undefined]);
  });

  test.concurrent('keeps the group and the gates that its template names', async () => {
    const arena = await Arena.withGpus(cluster, 3);
    await arena.group('shared', { minMember: 5 });
    const job = await LabelledJob.create(cluster, arena, {
      podLabels: { [CURRENT.label]: 'shared' },
      pod: { schedulingGates: [{ name: 'example.com/other' }] },
    });
    await job.hasEvent('GangPrepared', 'PodGroup shared. Tutti neither makes nor changes');
    const [pod] = await job.has({ held: 3 });
    expect(pod?.spec.schedulingGates).toEqual([{ name: 'example.com/other' }, { name: GATE }]);
    const groups = await cluster.client.list(CURRENT.kind, { namespace: arena.namespace });
    expect(groups).toMatchObject([{ metadata: { name: 'shared' }, spec: { minMember: 5 } }]);
  });

  test.concurrent('that its user has suspended stays so', async () => {
    const job = await LabelledJob.create(cluster, await Arena.withGpus(cluster, 3), {
      spec: { suspend: true },
    });
    await job.hasEvent('GangPrepared', 'stays suspended');
    expect(await job.groupName()).toBe('job-train');
    expect((await job.read()).spec?.suspend).toBe(true);
    await job.patch({ spec: { suspend: false } });
    await job.has({ running: 3 });
  });

  test.concurrent('with the value resume is resumed, and only once', async () => {
    const arena = await Arena.withGpus(cluster, 3);
    const job = await LabelledJob.create(cluster, arena, { gang: 'resume', spec: { suspend: true } });
    await job.has({ running: 3 });
    await job.patch({ spec: { suspend: true, parallelism: 2 } });
    await eventually(async () => expect((await arena.read('job-train')).spec?.minMember).toBe(2));
    await job.has({});
    expect((await job.read()).spec?.suspend).toBe(true);
  });

  test.concurrent(
    'runs as any other with "false", and with an unknown value, of which it is warned',
    async () => {
      const arena = await Arena.withGpus(cluster, 2);
      const off = await LabelledJob.create(cluster, arena, { name: 'off', gang: 'false', size: 1 });
      const typo = await LabelledJob.create(cluster, arena, { name: 'typo', gang: 'yes', size: 1 });
      await typo.hasEvent('InvalidGangLabel', 'is "yes", and takes "true", "resume" or "false"');
      for (const job of [off, typo]) await job.runs(1);
      expect(await cluster.client.list(CURRENT.kind, { namespace: arena.namespace })).toEqual([]);
      expect((await off.read()).metadata.labels).toEqual(off.created.metadata.labels);
    },
  );

  test.concurrent('that names its node runs, and says why it is no gang', async () => {
    const arena = await Arena.create(cluster, []);
    const nodeName = await arena.addNode({ capacity: { [GPU]: '3' } });
    const job = await LabelledJob.create(cluster, arena, { pod: { nodeName } });
    await job.hasEvent('NotAGang', 'nodeName');
    await job.runs(3);
  });
});

describe('a Job that is labelled late', () => {
  test.concurrent('is left alone if it runs whole, and is a gang after its next suspension', async () => {
    const job = await LabelledJob.create(cluster, await Arena.withGpus(cluster, 3), { gang: null });
    const before = await job.runs(3);
    await job.hasStartTime();
    await job.label('true');
    await job.hasEvent('NotAGang', 'already runs whole');
    expect(uidsOf(await job.pods())).toEqual(uidsOf(before));

    await job.patch({ spec: { suspend: true } });
    await job.isIn('prepared');
    await job.patch({ spec: { suspend: false } });
    await job.has({ running: 3 });
  });

  test.concurrent('is left alone if a pod has finished, and goes on making pods', async () => {
    const arena = await Arena.withGpus(cluster, 1);
    const job = await LabelledJob.create(cluster, arena, { gang: null, size: 2, spec: { completions: 4 } });
    const finishOne = async (): Promise<void> => cluster.nodes.succeed((await job.runs(1))[0]!.metadata);
    await job.hasStartTime();
    await finishOne();
    await job.label('true');
    await job.hasEvent('NotAGang', 'already finished');
    await finishOne();
    await eventually(async () => expect(await job.pods()).toHaveLength(4));
  });

  test.concurrent('gives its nodes back if it is half placed', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    const job = await LabelledJob.create(cluster, arena, { gang: null });
    await job.runs(2);
    await job.hasStartTime();
    await job.label('true');
    await job.hasEvent('RestartingAsGang', 'Only 2 of its 3 pods have a node');
    await job.has({ held: 3 });
    await arena.addNode({ capacity: { [GPU]: '1' } });
    await job.has({ running: 3 });
    await job.completes();
  });
});

describe('beside Kueue', () => {
  test.concurrent('a labelled Job is a gang when it is admitted, and again after an eviction', async () => {
    const arena = await Arena.withGpus(cluster, 3);
    const job = await LabelledJob.create(cluster, arena, {
      gang: 'resume',
      metadata: { labels: { [QUEUE_LABEL]: 'team' } },
      spec: { suspend: true, completions: 4 },
    });
    const kueue = new KueueStandIn(cluster, job.created);
    await job.hasEvent('GangPrepared', 'stays suspended');
    kueue.admit();
    const [first] = await job.has({ running: 3 });
    await cluster.nodes.succeed(first!.metadata);
    await job.has({ running: 3 });

    kueue.evict();
    await job.isIn('reverted');
    await job.has({});
    const [other] = await arena.add(undefined, 1);
    await eventually(async () =>
      expect((await cluster.client.get(Pods, other!.metadata)).spec.nodeName).toBeDefined(),
    );
    expect(kueue.restores).toBe(1);

    kueue.admit();
    await job.has({ held: 3 });
    await cluster.client.delete(Pods, other!.metadata);
    await job.has({ running: 3 });
    await job.completes();
  });

  test.concurrent("pods with Kueue's gate keep it, and book no room until it goes", async () => {
    const arena = await Arena.withGpus(cluster, 2);
    await arena.group('queued', { minMember: 2 });
    const pods = await arena.add('queued', 2, {
      ...ONE_GPU,
      schedulingGates: [{ name: KUEUE_GATE }, { name: GATE }],
    });
    await arena.gang('later', 2);
    await arena.isPlaced('later', 2);

    for (const { metadata } of pods)
      expect((await cluster.client.get(Pods, metadata)).spec.schedulingGates).toHaveLength(2);
    await admitPods(cluster, pods);
    await arena.says('queued', 'WaitingForRoom');
    await arena.finish('later');
    await arena.isPlaced('queued', 2);
  });
});

test('a labelled Job that another controller manages keeps its template', async () => {
  const arena = await Arena.create(cluster, []);
  const draft = jobIn(arena, { spec: { managedBy: 'kueue.x-k8s.io/multikueue' } });
  const job = new LabelledJob(cluster, await cluster.client.create(Jobs, draft));
  // Before Kubernetes 1.32 the API server drops the field, and the Job is like any other.
  const isManaged = job.created.spec?.managedBy !== undefined;
  await job.isIn(isManaged ? 'skipped' : 'prepared');
  expect(await job.groupName()).toBe(isManaged ? '' : 'job-train');
});

test('writes nothing at rest', async () => {
  await boundMembersAreCounted(cluster);
  await expectNoWritesAtRest(cluster, manager);
});
