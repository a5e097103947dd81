import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { Leases } from '@tutti/kube';
import { eventually, RELEASE, RELEASE_NAMESPACE, startTestCluster } from '@tutti/testing';
import {
  createGroup,
  createWorkers,
  DSWorkers,
  expectLog,
  expectReady,
  expectReconciled,
  podsIn,
} from './fixtures.ts';

const LEASE = { namespace: RELEASE_NAMESPACE, name: RELEASE };
const timing = (lease, deadline, retry) => [
  `--leader-election-lease-duration=${lease}`,
  `--leader-election-renew-deadline=${deadline}`,
  `--leader-election-retry-period=${retry}`,
];
/** So slow that within a test's time only the watch can tell a standby of a release. */
const SLOW = timing('3h', '2h', '1h');
const QUICK = timing('8s', '6s', '500ms');

let cluster, namespace, managers;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup', 'dsworker'] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  namespace = await cluster.createNamespace();
  managers = [];
});
afterEach(async () => {
  await Promise.all(managers.map((manager) => manager.kill()));
  await cluster.client.delete(Leases, LEASE);
});

async function start(args, role, proxy?) {
  const election = [
    '--leader-elect',
    `--leader-election-namespace=${RELEASE_NAMESPACE}`,
    `--namespaces=${namespace}`,
  ];
  const manager = await cluster.startManager({ args: [...election, ...args], kubeconfig: proxy?.kubeconfig });
  managers.push(manager);
  await expectLog(manager, role === 'leader' ? /Became the leader/ : /Standing by/);
  return manager;
}

const podCreations = async (since) =>
  (await cluster.audit.writes({ since })).filter(
    ({ verb, resource }) => verb === 'create' && resource === 'pods',
  );
const lastWords = (manager) => eventually(() => manager.logs.findLast(({ level }) => level === 'error').msg);

test('a standby is ready and warm but writes nothing, and takes over from its cache on SIGTERM', async () => {
  const leader = await start(SLOW, 'leader');
  const standby = await start(SLOW, 'standby');
  await expectReconciled(cluster, await createGroup(cluster, namespace, 'before'));
  const leading = (manager) => manager.metric('leader_election_master_status', { name: RELEASE });
  expect([await leading(leader), await leading(standby)]).toEqual([1, 0]);
  expect(await cluster.audit.writes({ by: standby, includeLeases: true })).toEqual([]);
  await eventually(async () => {
    const watched = (await cluster.audit.openWatches({ by: standby })).map(({ resource }) => resource);
    expect(watched).toEqual(
      expect.arrayContaining(['pods', 'podgroups.scheduling.x-k8s.io', 'leases.coordination.k8s.io']),
    );
  });

  const since = await cluster.audit.mark();
  expect(await leader.stop()).toBe(0);
  await expectReconciled(cluster, await createGroup(cluster, namespace, 'after'));
  expect([await leading(standby), (await cluster.client.get(Leases, LEASE)).spec.leaseTransitions]).toEqual([
    1, 1,
  ]);
  expect(
    (await cluster.audit.requests({ since, by: standby })).filter(
      // One of a single object only asks for the resource version. A kind that is not served is asked for again.
      ({ verb, uri, code }) => verb === 'list' && code !== 404 && !/limit=1\b/.test(uri),
    ),
  ).toEqual([]);
});

test('SIGTERM lets a running reconcile finish before the lease is released', async () => {
  const proxy = await cluster.startProxy();
  const leader = await start(SLOW, 'leader', proxy);
  const held = proxy.hang({ method: 'PATCH', path: '/status' });
  const group = await createGroup(cluster, namespace, 'running');
  await eventually(() => expect(held.hits).toBe(1));
  leader.signal('SIGTERM');
  await expectLog(leader, /Stopping/);
  expect((await cluster.client.get(Leases, LEASE)).spec.holderIdentity).not.toBe('');
  held.remove();
  expect((await leader.exited).code).toBe(0);
  await expectReconciled(cluster, group);
  expect((await cluster.client.get(Leases, LEASE)).spec).toMatchObject({
    holderIdentity: '',
    leaseDurationSeconds: 1,
  });
});

test.each([
  ['stops', 'stop'],
  ['is killed', 'kill'],
])('when the leader %s, a standby whose pod cache is behind makes no surplus pod', async (_, end) => {
  const proxy = await cluster.startProxy();
  const leader = await start(QUICK, 'leader');
  const standby = await start(QUICK, 'standby', proxy);
  await eventually(() => expect(proxy.silenceWatches({ path: '/pods' })).toBe(1));
  const since = await cluster.audit.mark();
  await expectReady(cluster, DSWorkers, await createWorkers(cluster, namespace, 'workers', 3));
  await leader[end]();
  await expectLog(standby, /Started reconciling/);
  await standby.idle();
  expect([(await podCreations(since)).length, (await podsIn(cluster, namespace)).length]).toEqual([3, 3]);
});

test('after a takeover, a kind that cannot be listed holds up only the reconcilers that need it', async () => {
  const proxy = await cluster.startProxy();
  const leader = await start(QUICK, 'leader');
  await start(QUICK, 'standby', proxy);
  const fault = proxy.respond({ path: /dsworkers$/, watch: false }, { code: 500 });
  await leader.kill();
  const workers = await createWorkers(cluster, namespace, 'later', 1);
  await expectReconciled(cluster, await createGroup(cluster, namespace, 'unaffected'));
  expect(await podsIn(cluster, namespace)).toEqual([]);
  fault.remove();
  await expectReady(cluster, DSWorkers, workers);
});

test('a leader that is cut off exits, and the standby takes over', async () => {
  const proxy = await cluster.startProxy();
  const leader = await start(QUICK, 'leader', proxy);
  await start(QUICK, 'standby');
  await proxy.refuseConnections();
  const group = await createGroup(cluster, namespace, 'meanwhile');
  expect((await leader.exited).code).toBe(1);
  expect(await lastWords(leader)).toMatch(
    /^lost the lease tutti-system\/tutti: it was not renewed for 6 s \(cannot reach/,
  );
  await expectReconciled(cluster, group);
});

test('a leader frozen past its lease wakes with work waiting, writes nothing, and exits', async () => {
  const leader = await start(QUICK, 'leader');
  const standby = await start(QUICK, 'standby');
  leader.signal('SIGSTOP');
  await expectLog(standby, /Became the leader/);
  await standby.kill();
  await createWorkers(cluster, namespace, 'tempting', 3);
  const since = await cluster.audit.mark();
  leader.signal('SIGCONT');
  expect((await leader.exited).code).toBe(1);
  expect(await lastWords(leader)).toMatch(/^lost the lease/);
  expect(await cluster.audit.writes({ since, includeLeases: true })).toEqual([]);
});
