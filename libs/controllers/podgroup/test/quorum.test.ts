import { Jobs, Pods } from '@tutti/kube';
import { eventsOf, eventually, findCondition, startTestCluster, type TestCluster } from '@tutti/testing';
import { LEGACY } from '../src/apis.ts';
import { asking, GPU } from './arena.ts';
import { GPUS, Team } from './team.ts';

let cluster: TestCluster;
const teams = {} as Record<'jobs' | 'memory' | 'deployments' | 'unfit', Team>;

const LIMITED = {
  containers: [{ name: 'main', image: 'example', resources: { limits: { memory: '100Mi' } } }],
};

// The deadlocks are in place before the manager starts, so that it cannot step in early.
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  const setUps: Record<keyof typeof teams, (team: Team) => Promise<void>> = {
    async jobs(team) {
      await team.quota({ [GPUS]: '4' });
      await team.split({ a: ['job'], b: ['job'] }, 4, 2);
    },
    async memory(team) {
      await team.quota({ 'limits.memory': '400Mi' });
      await team.split(
        { left: ['job', { pod: LIMITED }], right: ['job', { pod: LIMITED, api: LEGACY }] },
        3,
        2,
      );
    },
    async deployments(team) {
      await team.quota({ pods: '4' });
      await team.split({ a: ['deployment'], b: ['deployment'] }, 4, 2);
    },
    async unfit(team) {
      await team.quota({ 'count/pods': '3' });
      await team.split({ huge: ['job', { pod: asking({ [GPU]: '9' }) }] }, 2, 2);
      await team.split({ small: ['job'] }, 2, 1);
    },
  };
  await Promise.all(
    Object.entries(setUps).map(async ([name, setUp]) =>
      setUp((teams[name as keyof typeof teams] = await Team.create(cluster))),
    ),
  );
  await cluster.startManager();
});
afterAll(() => cluster.stop());

test.concurrent('of two Jobs of 4 GPUs under a ResourceQuota of 4, one runs and then the other', async () => {
  const team = teams.jobs;
  await team.runs('a', 4);
  await team.has('b', { gated: 0, bound: 0 });
  await team.isUnharmed('b');
  await team.arena.says(
    'b',
    'WaitingForQuota',
    /ResourceQuota team .* requests\.nvidia\.com\/gpu .* gang a\b/,
  );
  await eventually(async () => {
    const events = await eventsOf(cluster.client, await team.readJob('b'));
    expect(events.map(({ reason }) => reason)).toContain('WaitingForQuota');
  });

  await team.end('job', 'a');
  await team.runs('b', 4);
  await team.isUnharmed('b');
});

test.concurrent('a second Job whose pods the quota refuses says so while the first runs', async () => {
  const team = await Team.create(cluster);
  await team.quota({ [GPUS]: '2' });
  await team.arena.group('g', { minMember: 2 });
  await team.job('first', 2, { group: 'g' });
  await team.runs('first', 2);
  await team.job('second', 2, { group: 'g' });
  await team.arena.says('g', 'WaitingForQuota', 'ResourceQuota team');
  expect(findCondition(await team.arena.read('g'), 'Ready')?.status).toBe('False');

  await team.end('job', 'first');
  await team.runs('second', 2);
  await team.arena.says('g', 'Released');
});

test.concurrent('a running Job whose replacement the quota refuses is below its quorum', async () => {
  const team = await Team.create(cluster);
  await team.quota({ [GPUS]: '3' });
  await team.arena.group('g', { minMember: 2 });
  await team.job('g', 2, { spec: { backoffLimit: 6 } });
  await team.runs('g', 2);
  // A pod outside the gang takes what the lost member frees.
  await cluster.client.create(Pods, team.arena.draft(undefined, asking({ [GPU]: '1' })));
  await team.quota({ [GPUS]: '2' });
  const [member] = await team.arena.pods('g');
  await cluster.client.delete(Pods, member!.metadata);
  await team.arena.says('g', 'WaitingForQuota', 'ResourceQuota team');
  expect(findCondition(await team.arena.read('g'), 'Ready')?.reason).toBe('BelowQuorum');
});

test.concurrent('gangs of both APIs settle a quota on limits that has room for one and a third', async () => {
  const team = teams.memory;
  await team.runs('left', 3);
  await team.arena.says('right', 'WaitingForQuota', /team .* limits\.memory .* gang left/, LEGACY);
  await team.end('job', 'left');
  await team.runs('right', 3);
  await team.isUnharmed('right');
});

test.concurrent(
  'of two Deployments that each hold half of a quota, one runs and then the other',
  async () => {
    const team = teams.deployments;
    await team.runs('a', 4);
    await team.arena.says('b', 'WaitingForQuota', /team .* pods .* gang a\b/);
    await team.end('deployment', 'a');
    await team.runs('b', 4);
  },
);

test.concurrent('a gang that does not fit the nodes leaves the quota to one that does', async () => {
  const team = teams.unfit;
  await team.runs('small', 2);
  await team.isUnharmed('huge');
  await team.arena.says('huge', 'WaitingForQuota', /count\/pods .* gang small/);
});

test.concurrent('a StatefulSet with OrderedReady is told of Parallel', async () => {
  const team = await Team.create(cluster);
  await team.arena.group('db', { minMember: 3 });
  await team.statefulSet('db', 3, { spec: { podManagementPolicy: 'OrderedReady' } });
  await team.arena.says('db', 'OrderedReady', /StatefulSet db .* podManagementPolicy: Parallel.* immutable/);

  await team.end('statefulSet', 'db');
  await team.has('db', { gated: 0, bound: 0 });
  await team.statefulSet('db', 3);
  await team.runs('db', 3);
});

test.concurrent('workloads that are too small together say so, until another comes', async () => {
  const team = await Team.create(cluster);
  await team.arena.group('mixed', { minMember: 4 });
  await team.job('launcher', 1, { group: 'mixed' });
  await team.deployment('workers', 2, { group: 'mixed' });
  await team.arena.says(
    'mixed',
    'TooFewReplicas',
    /only 3 of 4 .* Deployment workers has 2, Job launcher has 1/,
  );

  await team.job('extra', 1, { group: 'mixed', spec: { suspend: true } });
  await team.arena.says('mixed', 'JobSuspended', /suspended Job extra/);
  await team.change('job', 'extra', { suspend: false });
  await team.arena.isPlaced('mixed', 4);
});

test.concurrent(
  'a quota that is too small for the gang alone is named, and raising it starts the gang',
  async () => {
    const team = await Team.create(cluster);
    await team.quota({ 'requests.memory': '1Gi' });
    await team.arena.group('big', { minMember: 3 });
    await team.statefulSet('big', 3, { pod: asking({ memory: '512Mi' }) });
    await team.arena.says('big', 'QuotaTooSmall', /team allows 1Gi of requests\.memory, .* takes 1536Mi/);
    await team.quota({ 'requests.memory': '2Gi' });
    await team.runs('big', 3);
  },
);

test.concurrent.each(['job', 'deployment', 'statefulSet'] as const)(
  'a %s whose pods are refused says why',
  async (kind) => {
    const team = await Team.create(cluster);
    await team.arena.group('refused', { minMember: 2 });
    await team[kind]('refused', 2, { pod: { serviceAccountName: 'absent' } });
    await team.arena.says(
      'refused',
      'PodsNotCreated',
      /refused cannot create pods: the pod is forbidden: .*"absent" not found/,
    );
  },
);

test.concurrent('a Job that was suspended for a gang is resumed when both groups have gone', async () => {
  const team = await Team.create(cluster);
  const { namespace } = team.arena;
  await team.job('left-behind', 2, { spec: { suspend: true } });
  await team.job('paused', 2, { spec: { suspend: true } });
  const yielding = {
    api: 'podgroup',
    group: 'gone',
    winner: `podgroup:${namespace}/too`,
    winnerName: 'too',
    key: 'team/pods',
  };
  await cluster.client.patch(Jobs, team.key('left-behind'), {
    metadata: {
      annotations: {
        'tutti.operator/suspended-for': 'quota',
        'tutti.operator/yields-to': JSON.stringify(yielding),
      },
    },
  });
  await team.isUnharmed('left-behind');
  expect((await team.readJob('paused')).spec?.suspend).toBe(true);
});
