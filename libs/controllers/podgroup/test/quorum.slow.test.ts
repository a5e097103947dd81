import { type Draft, Jobs, Pods, ReplicaSets } from '@tutti/kube';
import { type AnyObject, eventually, namedKind, startTestCluster, type TestCluster } from '@tutti/testing';
import { OVERRULED } from '../src/quorum/job-yield.ts';
import { asking, GPU, ONE_GPU } from './arena.ts';
import { freezeQueueLabels, QUEUE_LABEL } from './kueue.ts';
import { LabelledJob } from './labelled-job.ts';
import { GPUS, Team, type WorkloadKind } from './team.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask', 'podgroup'], nodes: [] });
  await cluster.kubectl(['create', 'priorityclass', 'urgent', '--value=10']);
});
afterAll(() => cluster.stop());

const URGENT = { ...ONE_GPU, priorityClassName: 'urgent' };

/** Under a quota of 4 GPUs, each gang of 4 has an equal share. */
async function deadlock(gangs: Parameters<Team['split']>[0]): Promise<Team> {
  const team = await Team.create(cluster);
  await team.quota({ [GPUS]: '4' });
  await team.split(gangs, 4, 4 / Object.keys(gangs).length);
  return team;
}

/** Each sets up while no manager runs, and returns what must hold once one does. */
const CASES: Record<string, () => Promise<() => Promise<void>>> = {
  async 'four gangs run one after another'() {
    const kinds: Record<string, WorkloadKind> = { a: 'job', b: 'job', c: 'statefulSet', d: 'job' };
    const team = await deadlock(
      Object.fromEntries(Object.entries(kinds).map(([name, kind]) => [name, [kind]])),
    );
    return async () => {
      await team.runs('a', 4);
      await team.end('job', 'a');
      for (const left = ['b', 'c', 'd']; left.length > 0;) {
        const next = await eventually(async () => {
          for (const name of left) if ((await team.arena.census(name)).bound === 4) return name;
          throw new Error(`none of ${left.join()} runs`);
        });
        await team.end(kinds[next]!, next);
        left.splice(left.indexOf(next), 1);
      }
      for (const name of ['b', 'd']) await team.isUnharmed(name);
    };
  },

  async 'a higher priority wins a quota with scopes'() {
    const team = await Team.create(cluster);
    await team.quota({ pods: '4' }, { scopes: ['NotTerminating', 'BestEffort'] });
    await team.split({ a: ['statefulSet'], b: ['job', { pod: URGENT }] }, 4, 2);
    return async () => {
      await team.runs('b', 4);
      await team.arena.says('a', 'WaitingForQuota', /gang b\b/);
      await team.end('job', 'b');
      await team.runs('a', 4);
    };
  },

  async 'two Jobs under one group are two gangs'() {
    const team = await deadlock({ a: ['job'], b: ['job', { group: 'a', pod: URGENT }] });
    return async () => {
      await team.runs('b', 4);
      await team.end('job', 'b');
      await team.runs('a', 4);
      await team.isUnharmed('a');
    };
  },

  async 'of two Dask clusters that each hold half, one starts and then the other'() {
    const kind = namedKind('dask.charmtx.com/v1alpha1', 'Cluster');
    const team = await Team.create(cluster);
    await team.quota({ pods: '4' });
    const dask = await cluster.startManager({ args: ['--controllers=dask'] });
    for (const name of ['a', 'b']) {
      const { metadata, spec } = team.template(name);
      const templateOf = (role: string): object => ({
        metadata: { labels: { workload: metadata?.labels?.workload } },
        spec: { nodeSelector: spec?.nodeSelector, containers: [{ name: role, image: 'dask:1' }] },
      });
      const draft: Draft<AnyObject> = {
        metadata: team.key(name),
        spec: {
          startAsGang: true,
          scheduler: { template: templateOf('scheduler') },
          workers: { replicas: 1, template: templateOf('worker') },
        },
      };
      await cluster.client.create(kind, draft);
      await team.has(name, { gated: 2, bound: 0 });
    }
    for (const name of ['a', 'b']) {
      await cluster.client.patch(kind, team.key(name), { spec: { workers: { replicas: 3 } } });
      await eventually(async () => expect((await team.arena.read(`${name}-gang`)).spec?.minMember).toBe(4));
    }
    await dask.stop();
    return async () => {
      await team.runs('a', 4);
      await team.arena.says('b-gang', 'WaitingForQuota', /gang a-gang/);
      await cluster.client.delete(kind, team.key('a'));
      await team.runs('b', 4);
    };
  },

  async "a Job of Kueue's gives its pods back, and is not suspended"() {
    const team = await deadlock({
      a: ['job'],
      b: ['job', { labels: { [QUEUE_LABEL]: 'main' } }],
    });
    const { generation } = (await team.readJob('b')).metadata;
    return async () => {
      await team.runs('a', 4);
      await team.end('job', 'a');
      await team.runs('b', 4);
      await team.isUnharmed('b');
      expect((await team.readJob('b')).metadata.generation).toBe(generation);
    };
  },

  async "a Deployment of Kueue's gives its pods back, though they cannot leave their queue"() {
    await freezeQueueLabels(cluster);
    const team = await deadlock({
      a: ['job'],
      b: ['deployment', { podLabels: { [QUEUE_LABEL]: 'main' } }],
    });
    return async () => {
      await team.runs('a', 4);
      await team.arena.says('b', 'WaitingForQuota', /gang a\b/);
      await team.end('job', 'a');
      await team.runs('b', 4);
    };
  },

  async 'a Job yields to bare pods, and is not suspended again once somebody resumes it'() {
    const team = await Team.create(cluster);
    await team.quota({ [GPUS]: '4' });
    await team.arena.group('bare', { minMember: 4 });
    const bare = await team.arena.add('bare', 2);
    await team.split({ a: ['job'] }, 4, 2);
    return async () => {
      await eventually(async () => expect((await team.readJob('a')).spec?.suspend).toBe(true));
      await team.has('a', { gated: 0, bound: 0 });
      await team.arena.says('a', 'WaitingForQuota', /gang bare/);
      await team.change('job', 'a', { suspend: false });
      const { metadata } = await eventually(async () => {
        const job = await team.readJob('a');
        expect(job.metadata.annotations).toHaveProperty([OVERRULED]);
        return job;
      });
      await team.has('a', { gated: 2, bound: 0 });
      for (let added = 0; added < 2; added++) await eventually(() => team.arena.add('bare', 1));
      await team.arena.isPlaced('bare', 4);
      expect((await team.readJob('a')).metadata.generation).toBe(metadata.generation);
      for (const pod of bare) await cluster.client.get(Pods, pod.metadata);
    };
  },

  async 'a Job that one label makes a gang yields too'() {
    const team = await Team.create(cluster);
    await team.quota({ [GPUS]: '4' });
    await team.arena.group('bare', { minMember: 4 });
    await team.arena.add('bare', 2);
    return async () => {
      const job = await LabelledJob.create(cluster, team.arena, { size: 4 });
      await job.hasEvent('WaitingForQuota', /gang bare/);
      await job.has({});
      for (let added = 0; added < 2; added++) await eventually(() => team.arena.add('bare', 1));
      await team.arena.isPlaced('bare', 4);
      await team.arena.says('job-train', 'WaitingForQuota', /gang bare/);
      await team.arena.finish('bare');
      await job.has({ running: 4 });
      await team.isUnharmed('train');
    };
  },

  async 'a Job that its user resumed and suspended again stays suspended'() {
    const team = await Team.create(cluster);
    await team.job('a', 2);
    const annotations = { 'tutti.operator/suspended-for': 'quota' };
    await cluster.client
      .scoped({ fieldManager: 'tutti' })
      .patch(Jobs, team.key('a'), { metadata: { annotations }, spec: { suspend: true } });
    const user = cluster.client.scoped({ fieldManager: 'kubectl' });
    for (const suspend of [false, true]) await user.patch(Jobs, team.key('a'), { spec: { suspend } });
    return async () => {
      await eventually(async () =>
        expect((await team.readJob('a')).metadata.annotations).toHaveProperty([OVERRULED]),
      );
      expect((await team.readJob('a')).spec?.suspend).toBe(true);
    };
  },

  async 'a Deployment that rolls into a new group is told of maxSurge'() {
    const team = await Team.create(cluster);
    await team.arena.group('old', { minMember: 4 });
    await team.arena.group('new', { minMember: 4 });
    await team.deployment('web', 4, { group: 'old' });
    return async () => {
      await team.runs('web', 4);
      await team.change('deployment', 'web', { template: team.template('web', { group: 'new' }) });
      await team.arena.says('new', 'RolloutStuck', /Deployment web rolls out 2 at a time.* maxSurge .* to 4/);
      await team.change('deployment', 'web', {
        strategy: { rollingUpdate: { maxSurge: 3, maxUnavailable: 1 } },
      });
      await team.arena.isPlaced('new', 4);
    };
  },

  async 'workloads whose template is mended while their pods are held say what to delete'() {
    const team = await Team.create(cluster);
    const pod = asking({ [GPU]: '9' });
    await team.split({ db: ['statefulSet', { pod }], web: ['deployment', { pod }] }, 3, 3);
    return async () => {
      await team.change('statefulSet', 'db', { template: team.template('db') });
      await team.change('deployment', 'web', { template: team.template('web') });
      await team.arena.says('db', 'DoesNotFit', /StatefulSet db has a new template.* Delete db-0, db-1/);
      for (const name of ['db-0', 'db-1', 'db-2']) await cluster.client.delete(Pods, team.key(name));
      await team.runs('db', 3);
      const { message = '' } = await team.arena.says('web', 'DoesNotFit', /Delete ReplicaSet web-/);
      await cluster.client.delete(ReplicaSets, team.key(/ReplicaSet (web-\w+)/.exec(message)![1]!));
      await team.runs('web', 3);
    };
  },
};

describe('with one manager', () => {
  const checks = new Map<string, () => Promise<void>>();
  let stop: () => Promise<unknown>;
  beforeAll(async () => {
    await Promise.all(Object.entries(CASES).map(async ([name, setUp]) => checks.set(name, await setUp())));
    const manager = await cluster.startManager();
    stop = () => manager.stop();
  });
  afterAll(() => stop());

  test.concurrent.each(Object.keys(CASES))('%s', (name) => checks.get(name)!());
});

test('a manager without the room check that is killed after each write still settles both quotas', async () => {
  const jobs = await deadlock({ a: ['job'], b: ['job'] });
  const sets = await deadlock({ a: ['deployment'], b: ['deployment'] });
  const namespaces = [jobs, sets].map(({ arena }) => arena.namespace);
  const proxy = await cluster.startProxy();
  const args = ['--controllers=podgroup', `--namespaces=${namespaces.join()}`, '--podgroup-room-check=false'];
  const manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig, args });

  const killedAfter = new Set<string>();
  let restarting: Promise<void> = Promise.resolve();
  proxy.intercept = async ({ request: { method, path }, body, forward }) => {
    const step = method === 'DELETE' ? 'delete' : /"suspend":\w+|given-back|quota-freed/.exec(body)?.[0];
    const write = `${step} ${/jobs|replicasets|pods/.exec(path)?.[0]}`;
    if (!step || killedAfter.has(write)) return 'relay';
    if ((await forward()) >= 300) return 'cut';
    killedAfter.add(write);
    restarting = restarting.then(async () => {
      await manager.kill();
      await manager.restart();
    });
    await restarting;
    return 'cut';
  };

  await Promise.all([jobs.runs('a', 4), sets.runs('a', 4)]);
  await jobs.isUnharmed('b');
  for (const { arena } of [jobs, sets]) await arena.says('b', 'WaitingForQuota', /gang a\b/);
  await restarting;

  // The losers wait at rest, also once a new manager has read their workloads.
  for (const { arena } of [jobs, sets])
    await eventually(async () => expect((await arena.read('a')).status?.phase).toBe('Running'));
  await manager.idle();
  await manager.stop();
  const since = await cluster.audit.mark();
  const reads = (): number => proxy.requestsMatching({ method: 'GET', path: '/events' }).length;
  const before = reads();
  await manager.restart();
  await eventually(() => expect(reads()).toBeGreaterThanOrEqual(before + namespaces.length));
  await manager.idle();
  expect(await cluster.audit.writes({ since })).toEqual([]);

  await Promise.all([jobs.end('job', 'a'), sets.end('deployment', 'a')]);
  await Promise.all([jobs.runs('b', 4), sets.runs('b', 4)]);
  await restarting;
  await jobs.isUnharmed('b');
  expect(await cluster.client.list(Pods, { namespace: sets.arena.namespace })).toHaveLength(4);
  expect([...killedAfter]).toEqual(
    expect.arrayContaining(['"suspend":true jobs', '"suspend":false jobs', 'given-back pods', 'delete pods']),
  );
});
