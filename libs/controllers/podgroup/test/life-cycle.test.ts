import { join } from 'node:path';
import { formatTime, Pods } from '@tutti/kube';
import {
  backUp,
  buildPod,
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  repositoryPath,
  restore,
  samplesFolder,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { CURRENT, LEGACY } from '../src/apis.ts';
import { LONG_WAIT_MS } from '../src/status.ts';
import { Gang } from './gang.ts';

let cluster: TestCluster;
let manager: Manager;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const samples = samplesFolder();
const reconciles = (controller: string): Promise<number> =>
  manager.metric('controller_runtime_reconcile_total', { controller });

describe.each([
  { ...CURRENT, sample: 'current' },
  { ...LEGACY, sample: 'legacy' },
])('$name', (api) => {
  test('waits, runs, fails, recovers and finishes, and stays finished through clean-up', async () => {
    const gang = await Gang.create(cluster, api, 2);
    await gang.reaches(
      { phase: 'Pending', running: 0, succeeded: 0, failed: 0 },
      { message: '0 of 2 members' },
    );
    const a = await gang.add('a');
    const waiting = await gang.reaches(
      { phase: 'Pending', running: 1 },
      { status: 'False', message: '1 of 2 members' },
    );
    expect(waiting.status?.scheduleStartTime).toBeUndefined();
    const b = await gang.add('b');
    const running = await gang.reaches({ phase: 'Running', running: 2 }, { status: 'True' });
    expect(running.status?.scheduleStartTime).toBeDefined();
    const observed = api.kind.statusSubresource ? 1 : undefined;
    expect(running.status?.observedGeneration).toBe(observed);
    expect(findCondition(running, 'Ready')?.observedGeneration).toBe(observed);

    await cluster.nodes.evict(b);
    const cause = { status: 'False', message: expect.stringContaining('Pod b failed: Evicted') as string };
    await gang.reaches({ phase: 'Failed', failed: 1 }, cause);
    await cluster.client.delete(Pods, b.metadata);
    await gang.reaches({ phase: 'Failed', failed: 0 }, cause);
    const c = await gang.add('c');
    await gang.reaches({ phase: 'Running', running: 2 });

    for (const pod of [a, c]) await cluster.nodes.succeed(pod);
    await gang.reaches({ phase: 'Finished', succeeded: 2 }, { status: 'True' });
    await gang.hasEvents('Normal Pending', 'Normal Running', 'Warning Failed', 'Normal Finished');
    await cluster.client.delete(Pods, a.metadata);
    await gang.reaches({ phase: 'Finished', succeeded: 1 });
    await manager.stop();
    await cluster.client.delete(Pods, c.metadata);
    await manager.restart();
    await gang.reaches({ phase: 'Finished', succeeded: 0 }, { status: 'True' });
  });

  test('a finished group is restored as finished, until it gets new members', async () => {
    const gang = await Gang.create(cluster, api, 1);
    await cluster.nodes.succeed(await gang.add('a'));
    const recordOf = async (of: Gang) => (await of.read()).metadata.annotations?.['tutti.operator/ended'];
    await eventually(async () => expect(await recordOf(gang)).toBeDefined());

    const [from, to] = [gang.key.namespace!, await cluster.createNamespace()];
    const backup = await backUp(cluster.client, { namespaces: [from], kinds: [Pods, api.kind] });
    await restore(cluster.client, backup, { namespaceMapping: { [from]: to } });
    const restored = new Gang(cluster, api, { ...gang.key, namespace: to });
    await restored.reaches({ phase: 'Finished', succeeded: 0 }, { status: 'True' });
    await restored.add('b');
    await restored.reaches({ phase: 'Running' });
    await eventually(async () => expect(await recordOf(restored)).toBeUndefined());
  });

  test('a member that is deleted or relabelled leaves the quorum, and fails nothing', async () => {
    const gang = await Gang.create(cluster, api, 2);
    const [a, b] = [await gang.add('a'), await gang.add('b')];
    await gang.reaches({ phase: 'Running' });
    // The finalizer keeps the pod in view after its node has marked it Failed.
    await cluster.client.patch(Pods, a.metadata, { metadata: { finalizers: ['example.com/hold'] } });
    await cluster.client.delete(Pods, a.metadata);
    await eventually(async () =>
      expect((await cluster.client.get(Pods, a.metadata)).status?.phase).toBe('Failed'),
    );
    await gang.reaches({ phase: 'Pending', running: 1, failed: 0 });
    await cluster.client.patch(Pods, b.metadata, { metadata: { labels: { [api.label]: null } } });
    await gang.reaches({ phase: 'Pending', running: 0, failed: 0 });
    expect(await gang.events()).not.toContain('Warning Failed');
    await cluster.client.patch(Pods, a.metadata, { metadata: { finalizers: null } });
  });

  test("a kubelet's last delete, a second after the exit, does not make a stopped member count", async () => {
    const gang = await Gang.create(cluster, api);
    // No node has this name, so the test takes the kubelet's steps itself.
    const { metadata } = await gang.add('a', { nodeName: 'absent' });
    const report = (status: object) => cluster.client.patch(Pods, metadata, { status }, 'status');
    await cluster.client.patch(Pods, metadata, { metadata: { finalizers: ['example.com/hold'] } });
    await report({ phase: 'Running' });
    await gang.reaches({ phase: 'Running' });

    await cluster.client.delete(Pods, metadata);
    const exit = new Date();
    const state = { terminated: { exitCode: 143, finishedAt: exit.toISOString() } };
    const container = { name: 'main', image: 'i', imageID: '', ready: false, restartCount: 0, state };
    await report({ phase: 'Failed', containerStatuses: [container] });
    await eventually(() => expect(Date.now() - exit.getTime()).toBeGreaterThan(1000));
    await cluster.client.delete(Pods, metadata, { gracePeriodSeconds: 0 });
    // A new leader sees only this last version.
    await manager.restart();

    await gang.add('b');
    await gang.reaches({ phase: 'Running', running: 1, failed: 0 });
    expect(await gang.events()).not.toContain('Warning Failed');
    await cluster.client.patch(Pods, metadata, { metadata: { finalizers: null } });
  });

  test('counts only its own pods, and is woken by nothing else', async () => {
    const [gang, namesake] = [await Gang.create(cluster, api), await Gang.create(cluster, api)];
    const member = await namesake.add('a');
    await namesake.reaches({ phase: 'Running' });
    await gang.reaches({ phase: 'Pending' }, { message: '0 of 1 members' });
    await manager.idle();
    const before = await reconciles(api.name);

    for (const [index, value] of ['', 'Gang', 'not_a.Name', 'constructor'].entries())
      await gang.add(`odd-${index}`, {}, value);
    const otherLabel = (api.reportsBinding ? CURRENT : LEGACY).label;
    await cluster.client.create(
      Pods,
      buildPod({ ...gang.key, name: 'other-api', labels: { [otherLabel]: 'gang' } }),
    );
    await cluster.client.create(Pods, buildPod({ ...gang.key, name: 'unlabelled' }));
    await cluster.client.patch(Pods, member.metadata, { metadata: { annotations: { note: 'x' } } });
    await cluster.nodes.setReady(member, false);
    // Pods share one watch, so the effect of this last change proves that the others have arrived.
    await cluster.nodes.succeed(member);
    await namesake.reaches({ phase: 'Finished' });
    await manager.idle();

    // One for that change, and one for the status that it led to.
    expect((await reconciles(api.name)) - before).toBe(2);
    await gang.reaches({ phase: 'Pending', pending: 0, running: 0 });
  });

  test('names an unschedulable member, reports a long wait without polling, and still starts', async () => {
    const gang = await Gang.create(cluster, api, 1);
    await gang.add('a', { nodeSelector: { pool: api.sample } });
    await gang.reaches(
      { phase: api.reportsBinding ? 'PreScheduling' : 'Scheduling' },
      { reason: 'Unschedulable' },
    );
    await manager.idle();
    const before = await reconciles(api.name);
    await gang.patchStatus({ scheduleStartTime: formatTime(new Date(Date.now() - LONG_WAIT_MS + 3000)) });
    await gang.reaches(
      {},
      { reason: 'Timeout', message: expect.stringContaining('Pod a cannot be scheduled') as string },
    );
    await gang.hasEvents('Warning Unschedulable', 'Warning Timeout');
    await manager.idle();
    // The patch, the timer (twice if it fires a millisecond early), and the write.
    expect((await reconciles(api.name)) - before).toBeLessThanOrEqual(4);
    await cluster.nodes.add({ name: api.sample, labels: { pool: api.sample } });
    await gang.reaches({ phase: 'Running' }, { status: 'True' });
  });

  test('the API server refuses a quorum of 0', async () => {
    await expect(Gang.create(cluster, api, 0)).rejects.toThrow(/spec.minMember/);
  });

  (samples ? test : test.skip)("upstream's samples apply unchanged", async () => {
    const namespace = await cluster.createNamespace();
    const files = ['pg1-podgroup', 'pg1-deployment', 'nginx-replicaset'].map(
      (name) => `--filename=${join(samples ?? '', 'podgroup', `${api.sample}-${name}.yaml`)}`,
    );
    await cluster.kubectl(['apply', '--validate=strict', '-n', namespace, ...files]);
    const named = (name: string): Gang => new Gang(cluster, api, { namespace, name });
    await named('nginx').reaches({ phase: 'Running', running: 6, occupiedBy: `${namespace}/nginx` });
    await named('pg1').reaches({ phase: 'Pending', running: 2 }, { message: '2 of 3 members' });
    await cluster.kubectl(['scale', '-n', namespace, 'deployment/pause', '--replicas=3']);
    await named('pg1').reaches({ phase: 'Running', running: 3 });
    await cluster.kubectl([
      'wait',
      '-n',
      namespace,
      '--for=condition=Ready',
      `podgroups.${api.kind.group}/pg1`,
    ]);
  });
});

test("answers each of an old scheduler's patches with one write", async () => {
  const gang = await Gang.create(cluster, LEGACY, 2);
  const start = cluster.nodes.keepPending(
    (pod) => pod.metadata.namespace === gang.key.namespace,
    'ContainerCreating',
  );
  for (const name of ['a', 'b']) await gang.add(name);
  await gang.reaches({ phase: 'Scheduled', scheduled: 2 });
  start();
  const { status } = await gang.reaches({ phase: 'Running' });
  for (const patch of [{ scheduled: 3 }, { phase: 'Scheduling', scheduled: 1 }]) {
    await manager.idle();
    const since = await cluster.audit.mark();
    await gang.patchStatus(patch);
    await gang.reaches({ ...status });
    await manager.idle();
    const writes = await cluster.audit.writes({ since });
    expect(writes.filter(({ resource }) => resource !== 'events')).toHaveLength(1);
  }
});

test('the example gets ready, and kubectl shows its zero counters', async () => {
  const scope = ['-n', await cluster.createNamespace()];
  const trio = 'podgroups.scheduling.x-k8s.io/trio';
  await cluster.kubectl([
    'apply',
    ...scope,
    '--validate=strict',
    '-f',
    repositoryPath('deploy/examples/podgroup.yaml'),
  ]);
  await cluster.kubectl(['wait', ...scope, '--for=condition=Ready', '--timeout=60s', trio]);
  expect(await cluster.kubectl(['get', ...scope, '-o=wide', trio])).toMatch(
    /trio +Running +3 +3 +0 +0 +\w+ +released +The quorum of 3 is running/,
  );
});

test('writes nothing at rest, whatever the phase', async () => {
  for (const api of [CURRENT, LEGACY]) {
    const [blocked, failed] = [await Gang.create(cluster, api), await Gang.create(cluster, api)];
    await blocked.add('a', { nodeSelector: { pool: 'none' } });
    await cluster.nodes.fail(await failed.add('a'));
    await blocked.hasEvents('Warning Unschedulable');
    await failed.hasEvents('Warning Failed');
  }
  await expectNoWritesAtRest(cluster, manager);
});
