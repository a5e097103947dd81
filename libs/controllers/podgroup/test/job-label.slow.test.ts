import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeleting, type Job, Jobs, type Pod, Pods } from '@tutti/kube';
import {
  backUp,
  eventually,
  kubernetesAtLeast,
  type Manager,
  MUTATING_POLICY_FLAGS,
  RELEASE,
  RELEASE_NAMESPACE,
  repositoryPath,
  restore,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { JOB_TRACKING } from '../src/admission/delete-members.ts';
import { GATE } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { GANG_LABEL, groupNamedBy } from '../src/job-label/labels.ts';
import { SUSPENDED_FOR } from '../src/job-suspension.ts';
import { Arena, GPU, ONE_GPU } from './arena.ts';
import { admitPods, KUEUE_GATE, KueueStandIn, QUEUE_LABEL } from './kueue.ts';
import {
  awaitJobPolicies,
  jobIn,
  type JobOptions,
  LabelledJob,
  ON_TEMPLATE,
  recordPods,
  uidsOf,
} from './labelled-job.ts';
import { bind, startScheduler } from './other-schedulers.ts';

const TRIALS = Number(process.env.TUTTI_JOB_TRIALS ?? 10);
const MUTATES = kubernetesAtLeast(34);
if (!MUTATES) console.warn("Skipping the chart's mutating policy for Jobs: it needs Kubernetes 1.34.");

let cluster: TestCluster;
let manager: Manager;
/** It has no nodes. */
let idle: Arena;
let everyPod: Map<string, Pod>;

// One cluster loses the chart's policies for Jobs step by step, so the order of the blocks matters.
beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    kubernetesControllers: ['cronjob'],
    // Any flag gives it an API server of its own. One that has lost a policy never follows its parameters again.
    apiServerFlags: MUTATES ? MUTATING_POLICY_FLAGS : ['--profiling=false'],
  });
  everyPod = recordPods(cluster);
  idle = await Arena.create(cluster, []);
  await awaitJobPolicies(cluster, idle);
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

/** The pods of a namespace that were made outside any group. */
function slippedIn({ namespace }: Arena): Pod[] {
  return [...everyPod.values()].filter(
    ({ metadata }) => metadata.namespace === namespace && !groupNamedBy(metadata.labels),
  );
}

/** Creates running Jobs of 4 with room for 3. All must end up held. Returns how many had a pod slip through. */
async function raceTheJobController(policies: string, options?: JobOptions): Promise<number> {
  const arena = await Arena.withGpus(cluster, 3);
  for (let trial = 0; trial < TRIALS; trial++) {
    const job = await LabelledJob.create(cluster, arena, { ...options, name: `job-${trial}`, size: 4 });
    await job.has({ held: 4 });
    expect((await job.read()).status?.failed).toBeUndefined();
    await cluster.client.delete(Jobs, job.created.metadata);
  }
  const jobsOf = (pods: Pod[]): number =>
    new Set(pods.map(({ metadata }) => metadata.labels?.['job-name'])).size;
  const slipped = slippedIn(arena);
  const bound = slipped.filter(({ spec }) => spec.nodeName);
  if (process.env.TUTTI_JOB_TRIALS)
    console.info(
      `${policies}: of ${TRIALS} Jobs, ${jobsOf(slipped)} had an ungated pod, ${jobsOf(bound)} on a node`,
    );
  return jobsOf(slipped);
}

/** Kueue has admitted it before Tutti could change its template, and resumes it whenever it is suspended. */
async function admittedAtOnce(arena: Arena): Promise<LabelledJob> {
  const job = await LabelledJob.create(cluster, arena, { metadata: { labels: { [QUEUE_LABEL]: 'team' } } });
  new KueueStandIn(cluster, job.created).admit();
  return job;
}

async function dryRun(job: object): Promise<Job> {
  const manifest = JSON.stringify({ apiVersion: 'batch/v1', kind: 'Job', ...job });
  return JSON.parse(
    await cluster.kubectl(['create', '--dry-run=server', '-o=json', '-f', '-'], manifest),
  ) as Job;
}

(MUTATES ? describe : describe.skip)('with a MutatingAdmissionPolicy', () => {
  const gatesGiven = async (): Promise<unknown> =>
    (await dryRun(jobIn(idle))).spec?.template.spec?.schedulingGates;
  // The API server takes a moment to put a new policy into effect.
  beforeAll(() => eventually(async () => expect(await gatesGiven()).toBeDefined()));

  test('no pod slips through, and no Job is suspended', async () => {
    const since = await cluster.audit.mark();
    expect(await raceTheJobController('Mutating policy')).toBe(0);
    const writes = await cluster.audit.writes({ since });
    const changes = writes.filter(({ resource, code }) => resource === 'jobs.batch' && code === 200);
    expect(changes.length).toBeLessThanOrEqual(TRIALS);
  });

  test('a template keeps its labels, gates and group, and one with a node gets nothing', async () => {
    const arena = await Arena.create(cluster, []);
    const other = { name: 'example.com/other' };
    const own = await dryRun(jobIn(arena, { podLabels: { app: 'a' }, pod: { schedulingGates: [other] } }));
    expect(own.spec?.template).toMatchObject({
      metadata: { labels: { app: 'a', [CURRENT.label]: 'job-train' } },
      spec: { schedulingGates: [other, { name: GATE }] },
    });
    const template = { podLabels: { [CURRENT.label]: 'mine' }, pod: { schedulingGates: [{ name: GATE }] } };
    expect((await dryRun(jobIn(arena, template))).spec?.template).toMatchObject({
      metadata: { labels: template.podLabels },
      spec: template.pod,
    });
    expect((await dryRun(jobIn(arena, ON_TEMPLATE))).spec?.template.spec?.schedulingGates).toHaveLength(1);
    expect((await dryRun(jobIn(arena, { gang: null }))).spec?.template.spec?.schedulingGates).toBeUndefined();
    const pinned = await dryRun(jobIn(arena, { pod: { nodeName: 'a' } }));
    expect(pinned.spec?.template.spec?.schedulingGates).toBeUndefined();
  });

  test('a Job with a generated or long name is held until the manager has named its group', async () => {
    const arena = await Arena.withGpus(cluster, 9);
    const names = [{ name: '', generateName: 'run-' }, { name: 'x'.repeat(59) }, { name: 'x'.repeat(60) }];
    for (const metadata of names) {
      const draft = JSON.stringify({ apiVersion: 'batch/v1', kind: 'Job', ...jobIn(arena, { metadata }) });
      const created = JSON.parse(await cluster.kubectl(['create', '-o=json', '-f', '-'], draft)) as Job;
      await new LabelledJob(cluster, created).has({ running: 3 });
    }
    expect(slippedIn(arena).filter(({ spec }) => spec.nodeName)).toEqual([]);
  });

  test('the same manifest can be applied again, in either way', async () => {
    const { namespace } = await Arena.create(cluster, []);
    const manifest = ['-f', repositoryPath('deploy/examples/gang-job.yaml'), '--namespace', namespace];
    for (const way of ['--server-side=false', '--server-side=true']) {
      await cluster.kubectl(['apply', way, ...manifest]);
      await cluster.kubectl(['apply', way, ...manifest]);
      await cluster.kubectl(['delete', ...manifest]);
    }
  });

  afterAll(async () => {
    await cluster.kubectl(['delete', 'mutatingadmissionpolicybindings', '--all']);
    await eventually(async () => expect(await gatesGiven()).toBeUndefined());
  });
});

describe('with the validating policies', () => {
  test('a Job that is created running ends up held, at no cost', async () => {
    await raceTheJobController('Validating policies');
  });

  test('no pod slips through if the label is on the template', async () => {
    expect(await raceTheJobController('Validating policies, label on the template', ON_TEMPLATE)).toBe(0);
  });

  test.concurrent("a CronJob's Jobs are gangs", async () => {
    const arena = await Arena.withGpus(cluster, 2);
    const { namespace } = arena;
    const cronJob = {
      apiVersion: 'batch/v1',
      kind: 'CronJob',
      metadata: { namespace, name: 'nightly' },
      spec: {
        schedule: '0 0 1 1 *',
        jobTemplate: { metadata: { labels: { [GANG_LABEL]: 'true' } }, spec: jobIn(arena).spec },
      },
    };
    await cluster.kubectl(['create', '-f', '-'], JSON.stringify(cronJob));
    // A run that it seems to have missed starts at once.
    const status = JSON.stringify({
      status: { lastScheduleTime: `${new Date().getFullYear() - 1}-06-01T00:00:00Z` },
    });
    await cluster.kubectl([
      'patch',
      'cronjob/nightly',
      '-n',
      namespace,
      '--subresource=status',
      '-p',
      status,
    ]);
    const job = await eventually(async () => {
      const [made] = await cluster.client.list(Jobs, { namespace });
      expect(made).toBeDefined();
      return new LabelledJob(cluster, made!);
    });
    await job.has({ held: 3 });
  });

  test.concurrent('Helm can upgrade a release with a labelled Job', async () => {
    const { namespace } = await Arena.withGpus(cluster, 0);
    const chart = join(cluster.plane.sandbox.folder, 'job-chart');
    cpSync(repositoryPath('deploy/examples/gang-job.yaml'), join(chart, 'templates/job.yaml'));
    writeFileSync(join(chart, 'Chart.yaml'), 'apiVersion: v2\nname: job\nversion: 1.0.0\n');
    const upgrade = ['upgrade', '--install', 'job', chart, '--namespace', namespace];
    await cluster.helm(upgrade);
    const job = new LabelledJob(cluster, await cluster.client.get(Jobs, { namespace, name: 'quartet' }));
    const { spec } = await job.isIn('prepared');
    await cluster.helm(upgrade);
    expect((await job.read()).spec).toEqual(spec);
    await cluster.client.delete(Jobs, job.created.metadata);
  });

  test.concurrent('a restored Job adopts its restored group, or makes it again', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    await (await LabelledJob.create(cluster, arena)).has({ held: 3 });
    for (const kinds of [[Jobs, CURRENT.kind], [Jobs]]) {
      const backup = await backUp(cluster.client, { namespaces: [arena.namespace], kinds });
      const target = await Arena.create(cluster, []);
      // Velero takes the earlier uid out of a Job, which the stand-in does not.
      for (const { object } of backup.filter(({ kind }) => kind.kind === 'Job')) {
        const { spec } = object as Job;
        delete spec?.selector;
        for (const key of ['controller-uid', 'batch.kubernetes.io/controller-uid'])
          delete spec?.template.metadata?.labels?.[key];
      }
      const groupsFirst = backup.toReversed();
      await restore(cluster.client, groupsFirst, {
        namespaceMapping: { [arena.namespace]: target.namespace },
      });
      const { metadata } = await cluster.client.get(Jobs, { namespace: target.namespace, name: 'train' });
      await eventually(async () =>
        expect((await target.read('job-train')).metadata.ownerReferences).toMatchObject([
          { uid: metadata.uid },
        ]),
      );
    }
  });

  test.concurrent('a Job whose group is refused says so, and runs once its label is removed', async () => {
    const arena = await Arena.withGpus(cluster, 3);
    const hard = '--hard=count/podgroups.scheduling.x-k8s.io=0';
    await cluster.kubectl(['create', 'quota', 'groups', '--namespace', arena.namespace, hard]);
    const job = await LabelledJob.create(cluster, arena, { spec: { suspend: true } });
    await job.hasEvent('QuotaExceeded', `remove the label ${GANG_LABEL}`);
    await job.patch({ spec: { suspend: false } });
    await eventually(async () =>
      expect((await job.read()).metadata.annotations?.[SUSPENDED_FOR]).toBe('gang'),
    );
    await job.label(null);
    await job.has({ others: 3 });

    const other = await LabelledJob.create(cluster, arena, { ...ON_TEMPLATE, name: 'by-template' });
    await other.hasEvent('QuotaExceeded', 'create the Job again without the label');
  });

  test.concurrent('a Job that Kueue has admitted at once still becomes a gang', async () => {
    await (await admittedAtOnce(await Arena.withGpus(cluster, 2))).has({ held: 3 });
  });

  test.concurrent('a gang that Kueue evicts pod by pod comes back as a gang', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    await arena.gang('set', 2);
    await arena.isPlaced('set', 2);
    const evicted = await arena.pods('set');
    const queued = { ...ONE_GPU, schedulingGates: [{ name: GATE }, { name: KUEUE_GATE }] };
    // As in a StatefulSet, replacements come while an earlier member is still alive.
    const replacements = await arena.add('set', 2, queued);
    await eventually(async () => expect((await arena.read('set')).status?.pending).toBe(2));
    for (const { metadata } of evicted) await cluster.client.delete(Pods, metadata);
    await arena.says('set', 'WaitingForGates');

    await arena.gang('other', 1);
    await arena.isPlaced('other', 1);
    await admitPods(cluster, replacements);
    await arena.says('set', 'WaitingForRoom', 'room for 1 of 2');
    await arena.finish('other');
    await arena.isPlaced('set', 2);

    const late = await arena.add('set', 1, queued);
    await eventually(async () => expect((await arena.read('set')).status?.pending).toBe(1));
    await admitPods(cluster, late);
    await arena.isPlaced('set', 2);
  });

  test.concurrent(
    'a rollback under Kueue costs no failure and no eviction, with a second scheduler',
    async () => {
      const arena = await Arena.create(cluster, []);
      const node = await arena.addNode({ capacity: { [GPU]: '3' } });
      const job = await LabelledJob.create(cluster, arena, {
        metadata: { labels: { [QUEUE_LABEL]: 'team' } },
        spec: { suspend: true },
        pod: { schedulerName: 'second' },
      });
      await job.isIn('prepared');
      const setTimeoutTo = (scheduleTimeoutSeconds: number | null): Promise<unknown> =>
        cluster.client.patch(
          CURRENT.kind,
          { namespace: arena.namespace, name: 'job-train' },
          { spec: { scheduleTimeoutSeconds } },
        );
      new KueueStandIn(cluster, job.created).admit();
      const released = await eventually(async () => {
        const pods = (await job.pods()).filter(({ spec }) => !spec.schedulingGates?.length);
        expect(pods).toHaveLength(3);
        return pods;
      });
      const { generation } = (await job.read()).metadata;
      await bind(cluster, released[0]!, node);
      await setTimeoutTo(1);
      await job.has({ held: 3 });
      await setTimeoutTo(null);

      startScheduler(cluster, 'second');
      const running = await job.has({ running: 3 });
      expect(uidsOf(running).filter((uid) => uidsOf(released).includes(uid))).toEqual([]);
      expect((await job.read()).metadata.generation).toBe(generation);
      await job.completes();
    },
  );
});

describe('with no policy', () => {
  const upgrade = (...values: string[]): Promise<string> =>
    cluster.helm([
      ...['upgrade', RELEASE, repositoryPath('deploy/helm/tutti'), '--namespace', RELEASE_NAMESPACE],
      ...['--reuse-values', ...values.map((value) => `--set=${value}`)],
    ]);

  beforeAll(async () => {
    await upgrade('gangPolicy.jobs=false');
    // Resuming this Job is refused for as long as the API server has the policies.
    const draft = jobIn(idle, {
      spec: { suspend: true },
      metadata: { annotations: { [SUSPENDED_FOR]: 'gang' } },
    });
    await manager.stop();
    const { metadata } = await cluster.client.create(Jobs, draft);
    await eventually(() => cluster.client.patch(Jobs, metadata, { spec: { suspend: false } }));
    await cluster.client.delete(Jobs, metadata);
    await manager.restart();
  });

  test('a Job that is created running ends up held, at no cost', async () => {
    await raceTheJobController('No policy');
  });

  test('a Job that Kueue has admitted at once still becomes a gang', async () => {
    await (await admittedAtOnce(await Arena.withGpus(cluster, 2))).has({ held: 3 });
  });

  test('a manager that is killed after each write goes on where it was, also with namespaces', async () => {
    await manager.stop();
    const arena = await Arena.withGpus(cluster, 2);
    await upgrade(`namespaces={${arena.namespace}}`);
    const job = await LabelledJob.create(cluster, arena);
    const earlier = await job.runs(2);

    const proxy = await cluster.startProxy();
    const writes: string[] = [];
    proxy.intercept = async ({ request: { method, path }, forward }) => {
      const isStep =
        method === 'PATCH' ? path.includes('/jobs/') : method === 'POST' && path.endsWith('/podgroups');
      if (!isStep || (await forward()) >= 300) return 'relay';
      await manager.kill();
      writes.push(`${method} ${path.split(`${arena.namespace}/`)[1] ?? ''}`);
      return 'cut';
    };
    const options = {
      kubeconfig: proxy.kubeconfig,
      args: [`--namespaces=${arena.namespace}`],
      waitUntilReady: false,
    };
    const steps = [
      'PATCH jobs/train',
      'PATCH jobs/train/status',
      'POST podgroups',
      'PATCH jobs/train',
      'PATCH jobs/train',
    ];
    for (const [index] of steps.entries()) {
      manager = await cluster.startManager(options);
      await eventually(() => expect(writes).toHaveLength(index + 1));
    }
    expect(writes).toEqual(steps);

    manager = await cluster.startManager(options);
    await job.has({ held: 3 });
    await arena.addNode({ capacity: { [GPU]: '1' } });
    await job.has({ running: 3 });
    await job.completes();
    expect(uidsOf(earlier).filter((uid) => !isDeleting(everyPod.get(uid)!))).toEqual([]);
  });

  test('a labelled template that ran before the policies came loses no pod, and goes on as a gang', async () => {
    await manager.stop();
    const arena = await Arena.withGpus(cluster, 2);
    const job = await LabelledJob.create(cluster, arena, {
      ...ON_TEMPLATE,
      size: 2,
      spec: { completions: 4 },
    });
    const [first, second] = await job.runs(2);
    await upgrade(`namespaces={${arena.namespace}}`, 'gangPolicy.jobs=true');
    const metadata = { name: 'probe', labels: ON_TEMPLATE.podLabels, finalizers: [JOB_TRACKING] };
    const probe = JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata, spec: ONE_GPU });
    const create = ['create', '--dry-run=server', '--namespace', arena.namespace, '-f', '-'];
    await eventually(() => expect(cluster.kubectl(create, probe)).rejects.toThrow('made it a gang'));
    manager = await cluster.startManager({ args: [`--namespaces=${arena.namespace}`] });
    await job.hasEvent('NotAGang', 'until the present ones have ended');

    await cluster.nodes.succeed(first!.metadata);
    await job.hasEvent('FailedCreate');
    expect(uidsOf(await job.runs(1))).toEqual(uidsOf([second!]));
    await cluster.nodes.succeed(second!.metadata);
    await job.has({ running: 2 });
    await job.completes();
  });
});
