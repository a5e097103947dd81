import { execFile } from 'node:child_process';
import { hostname } from 'node:os';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Leases, ResourceQuotas } from '@tutti/kube';
import { eventually, findCondition, repositoryPath, startTestCluster } from '@tutti/testing';
import { createWorkers, DSWorkers, expectReady } from './fixtures.ts';

const LEASE = { namespace: 'tutti-system', name: 'tutti' };
const ELECTION = ['--leader-elect', `--leader-election-namespace=${LEASE.namespace}`];

let cluster, manager, blocked, healthy;
beforeAll(async () => {
  cluster = await startTestCluster({ nodes: ['worker'] });
  for (const name of ['full', 'unwatched']) await cluster.createNamespace(name);
  const quota = { metadata: { namespace: 'full', name: 'no-pods' }, spec: { hard: { pods: '0' } } };
  await cluster.client.create(ResourceQuotas, quota);
  await eventually(async () =>
    expect((await cluster.client.get(ResourceQuotas, quota.metadata)).status?.used).toBeDefined(),
  );
  healthy = await createWorkers(cluster, 'default', 'healthy', 1);
  blocked = await createWorkers(cluster, 'full', 'blocked', 1);
  await createWorkers(cluster, 'unwatched', 'forgotten', 1);
});
afterAll(() => cluster.stop());

function status(args = [], kubeconfig = cluster.kubeconfig) {
  const argv = [repositoryPath('dist/tutti.mjs'), 'status', ...args];
  return new Promise((resolve) => {
    execFile(process.execPath, argv, { env: { KUBECONFIG: kubeconfig } }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
  });
}
const report = async (...args) => JSON.parse((await status(['-o', 'json', ...args])).stdout);
const statesIn = ({ controllers }) => Object.fromEntries(controllers.map(({ name, state }) => [name, state]));

test('before any manager has run, it says so, and lists the objects that wait', async () => {
  const { code, stdout } = await status();
  expect(code).toBe(0);
  expect(stdout).toContain('No Lease of Tutti was found');
  expect(stdout).toMatch(/^dsworker +Unknown +3 +3$/m);
  expect(stdout).toMatch(
    /^default +dsworker\.ds\.apache\.dolphinscheduler\.dev\/healthy +\d+[sm] +progressing +NotReconciled/m,
  );
});

test('it shows the leader, its controllers, and each object that is not Ready, with cause and time', async () => {
  manager = await cluster.startManager({
    args: [...ELECTION, '--controllers=dask,dsworker', '--dask-charm-api=false', '--namespaces=default,full'],
  });
  await expectReady(cluster, DSWorkers, healthy);
  const ready = await eventually(async () => {
    const condition = findCondition(await cluster.client.get(DSWorkers, blocked.metadata), 'Ready');
    expect(condition?.reason).toBe('QuotaExceeded');
    return condition;
  });

  const json = await report();
  const { acquireTime } = (await cluster.client.get(Leases, LEASE)).spec;
  expect(json.managers).toMatchObject([
    { lease: 'tutti-system/tutti', state: 'Leading', leader: hostname(), since: acquireTime },
  ]);
  expect(statesIn(json)).toEqual({
    dask: 'Running',
    podgroup: 'Off',
    dsworker: 'Running',
    runtimetaskgroup: 'Off',
  });
  expect(json.notReady).toMatchObject([
    { name: 'blocked', reason: 'QuotaExceeded', message: ready.message, since: ready.lastTransitionTime },
    { name: 'forgotten', reason: 'NamespaceNotWatched' },
  ]);

  const { stdout } = await status();
  expect(stdout).toMatch(/^tutti-system\/tutti +\S+ +Leading +\d+[sm] +\d\S+ +default,full$/m);
  expect(stdout).toMatch(/^dsworker +Running +3 +2$/m);
  expect(stdout).toMatch(/^full +\S+\/blocked +\d+[sm] +blocked +QuotaExceeded +.*exceeded quota/m);
  expect((await status(['--namespaces=default'])).stdout).toContain('Every object is Ready.');
});

test('it names a missing CRD of a kind that the manager serves, and no other', async () => {
  await cluster.kubectl([
    'delete',
    'crd',
    'clusters.dask.charmtx.com',
    'dsalerts.ds.apache.dolphinscheduler.dev',
  ]);
  expect((await report()).controllers.flatMap(({ skipped }) => skipped)).toEqual([
    'dsalerts.ds.apache.dolphinscheduler.dev is skipped, because its CRD is not installed',
  ]);
});

test('a user who may read one namespace gets its objects, and is told what is missing', async () => {
  await cluster.kubectl([
    '-n',
    'full',
    'create',
    'role',
    'reader',
    '--verb=list',
    '--resource=*.ds.apache.dolphinscheduler.dev',
  ]);
  await cluster.kubectl([
    '-n',
    'full',
    'create',
    'rolebinding',
    'reader',
    '--role=reader',
    '--serviceaccount=full:default',
  ]);
  const kubeconfig = await cluster.serviceAccountKubeconfig({ namespace: 'full', name: 'default' });
  await eventually(async () => {
    const { code, stdout, stderr } = await status(
      ['--namespaces=full', '--controllers=dsworker'],
      kubeconfig,
    );
    expect(stdout).toMatch(/blocked +\S+ +blocked +QuotaExceeded/);
    expect(stdout).toContain('you may not read Leases');
    expect(stderr).toMatch(/^error: leases\S* is forbidden/m);
    expect(code).toBe(1);
  });
});

test('after a clean stop no controller has a leader, and an edit counts from when it was made', async () => {
  await manager.stop();
  const edited = await cluster.client.patch(DSWorkers, healthy.metadata, { spec: { replicas: 2 } });
  await cluster.client.delete(DSWorkers, blocked.metadata);
  const { lastTransitionTime } = findCondition(
    await cluster.client.get(DSWorkers, blocked.metadata),
    'Ready',
  );
  const json = await report();
  expect(json.managers).toMatchObject([{ state: 'Released' }]);
  expect(statesIn(json)).toMatchObject({ dsworker: 'NoLeader', podgroup: 'Off' });
  const { time } = edited.metadata.managedFields.find(({ manager: writer }) => writer === 'test');
  expect(json.notReady.slice(0, 2)).toMatchObject([
    { name: 'healthy', reason: 'NotReconciled', since: time },
    {
      name: 'blocked',
      reason: 'Deleting',
      since: lastTransitionTime,
      message: expect.stringContaining('tutti.operator/'),
    },
  ]);
});

test('an object that no manager watches is listed, even if its last condition was Ready', async () => {
  const conditions = [
    {
      type: 'Ready',
      status: 'True',
      reason: 'Ready',
      message: '',
      lastTransitionTime: '2020-01-01T00:00:00Z',
    },
  ];
  await cluster.client.patch(
    DSWorkers,
    { namespace: 'unwatched', name: 'forgotten' },
    { status: { conditions } },
    'status',
  );
  expect((await report('--namespaces=unwatched')).notReady).toMatchObject([
    { reason: 'NamespaceNotWatched' },
  ]);
});

test('a holder that no longer renews is not taken for a leader', async () => {
  const spec = { holderIdentity: 'tutti-0_1234', renewTime: '2020-01-01T00:00:00.000000Z' };
  await cluster.client.patch(Leases, LEASE, { spec });
  expect((await report()).managers).toMatchObject([
    { state: 'Expired', leader: 'tutti-0', since: spec.renewTime },
  ]);
});

test('a kubeconfig that cannot be read gives one line that names it', async () => {
  const { code, stdout, stderr } = await status([], `${cluster.kubeconfig}.absent`);
  expect({ code, stdout }).toEqual({ code: 1, stdout: '' });
  expect(stderr).toMatch(/^error: .*\.absent.*\n$/);
});
