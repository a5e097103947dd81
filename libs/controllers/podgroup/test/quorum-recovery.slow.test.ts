import { isDeleting, Jobs, Pods } from '@tutti/kube';
import { eventually, startTestCluster, type TestCluster } from '@tutti/testing';
import { SUSPENDED_FOR } from '../src/job-suspension.ts';
import { OVERRULED, YIELDS_TO } from '../src/quorum/job-yield.ts';
import { GPUS, Team } from './team.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
});
afterAll(() => cluster.stop());

async function withManager(run: () => Promise<unknown>, kubeconfig?: string): Promise<void> {
  const manager = await cluster.startManager(kubeconfig ? { kubeconfig } : {});
  try {
    await run();
  } finally {
    await manager.stop();
  }
}

function suspendAsTutti(team: Team, name: string, group = name): Promise<unknown> {
  const yielding = { api: 'podgroup', group, winner: 'gone', winnerName: 'gone', key: 'team/pods' };
  return cluster.client.scoped({ fieldManager: 'tutti' }).patch(Jobs, team.key(name), {
    metadata: { annotations: { [SUSPENDED_FOR]: 'quota', [YIELDS_TO]: JSON.stringify(yielding) } },
    spec: { suspend: true },
  });
}

test('a started gang gets the quota for a lost member from a gang that waits for its nodes', async () => {
  const team = await Team.create(cluster, 2);
  await team.quota({ [GPUS]: '3' });
  await withManager(async () => {
    await team.split({ a: ['deployment'] }, 2, 1);
    await team.runs('a', 2);
    await team.split({ b: ['job'] }, 2, 1);
    // This has the same outcome as a lost race for the quota.
    await team.change('deployment', 'a', { replicas: 1 });
    await team.arena.says('b', 'WaitingForRoom', /./);
    await team.change('deployment', 'a', { replicas: 2 });
    await team.runs('a', 2);
    await team.isUnharmed('b');
  });
});

test('a pod with a finalizer of another keeps its controller and labels when it is given back', async () => {
  const team = await Team.create(cluster);
  await team.quota({ pods: '2' });
  await team.split({ a: ['job'], b: ['deployment'] }, 2, 1);
  const selector = { namespace: team.arena.namespace, labelSelector: 'workload=b' };
  const { metadata } = (await cluster.client.list(Pods, selector))[0]!;
  await cluster.client.patch(Pods, metadata, { metadata: { finalizers: ['example.com/managed'] } });
  await withManager(() =>
    eventually(async () => {
      const pod = await cluster.client.get(Pods, metadata);
      expect(isDeleting(pod)).toBe(true);
      expect(pod.metadata).toMatchObject({
        labels: { workload: 'b' },
        ownerReferences: [{ controller: true }],
      });
    }),
  );
});

test('a Job stays suspended if its user has applied that meanwhile', async () => {
  const team = await Team.create(cluster);
  await team.job('a', 2);
  await suspendAsTutti(team, 'a');
  const job = { apiVersion: 'batch/v1', kind: 'Job', metadata: team.key('a'), spec: { suspend: true } };
  await cluster.kubectl(['apply', '--server-side', '-f', '-'], JSON.stringify(job));
  await withManager(() =>
    eventually(async () =>
      expect((await team.readJob('a')).metadata.annotations).toHaveProperty([OVERRULED]),
    ),
  );
  expect((await team.readJob('a')).spec?.suspend).toBe(true);
});

test("a Job is resumed while its group's workloads cannot be read", async () => {
  const team = await Team.create(cluster);
  await team.arena.group('mixed', { minMember: 4 });
  await team.job('a', 1, { group: 'mixed' });
  await team.deployment('b', 1, { group: 'mixed' });
  const proxy = await cluster.startProxy();
  proxy.intercept = ({ request }) => Promise.resolve(request.path.includes('/replicasets') ? 'cut' : 'relay');
  await withManager(async () => {
    await eventually(() =>
      expect(proxy.requestsMatching({ method: 'GET', path: '/replicasets' })).not.toEqual([]),
    );
    await suspendAsTutti(team, 'a', 'mixed');
    await team.isUnharmed('a');
  }, proxy.kubeconfig);
});
