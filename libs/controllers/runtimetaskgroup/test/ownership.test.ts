import type { Draft } from '@tutti/kube';
import { controllerOf, controllerReference } from '@tutti/runtime';
import {
  eventually,
  expectNoWritesAtRest,
  type FaultProxy,
  findCondition,
  type Manager,
} from '@tutti/testing';
import { RuntimeTaskGroups } from '../src/api/group.ts';
import { RuntimeTasks, type Task } from '../src/api/task.ts';
import { TASK_FINALIZER } from '../src/metadata.ts';
import { DONE } from './builders.ts';
import { groupDraft, NODES, World } from './world.ts';

let world: World;
let proxy: FaultProxy;
let manager: Manager;
beforeAll(async () => {
  world = await World.start();
  proxy = await world.cluster.startProxy();
  manager = await world.cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterEach(() => world.freeNodes());
afterAll(() => world.cluster.stop());

const CREATE_TASK = { method: 'POST', path: /runtimetasks$/ };

function createTask(name: string, app: string, spec: Partial<Draft<Task>['spec']> = {}): Promise<Task> {
  return world.cluster.client.create(RuntimeTasks, {
    metadata: { name, labels: { app } },
    spec: { nodeName: 'n1', commands: [{ pass: {} }], ...spec },
  });
}

const deleteTask = (name: string) => world.cluster.client.delete(RuntimeTasks, { name });
const ownerOf = async (name: string) => controllerOf(await world.task(name))?.uid;
/** A task that has begun keeps a finalizer of its own until it ends. */
const isReleased = (name: string, kept?: string[]) =>
  eventually(async () => {
    const { ownerReferences, finalizers } = (await world.task(name)).metadata;
    expect([ownerReferences, finalizers]).toEqual([undefined, kept]);
  });

describe('adoption', () => {
  test('a running group deleted with --cascade=orphan and created again makes no task twice', async () => {
    const kubectl = world.cluster.kubectl.bind(world.cluster);
    const manifest = JSON.stringify({
      apiVersion: 'operator.kubeadm.x-k8s.io/v1alpha1',
      kind: 'RuntimeTaskGroup',
      ...groupDraft('again', { commands: [{ pass: {} }, { pass: {} }] }),
    });
    const release = world.cluster.agents.hold(({ task }) => task === 'again-n2');
    await kubectl(['apply', '-f', '-'], manifest);
    await eventually(() => expect(world.ran('again')).toEqual(['n1:1', 'n1:2', 'n2:1']));
    const uids = (await world.tasks('again')).map(({ metadata }) => metadata.uid);

    await kubectl(['delete', 'runtimetaskgroup', 'again', '--cascade=orphan', '--timeout=60s']);
    await isReleased('again-n2', [TASK_FINALIZER]);
    await kubectl(['apply', '-f', '-'], manifest);
    const group = await world.reaches('again', 'Running', { succeededNodes: 1, runningNodes: 1 });
    release();
    await world.reaches('again', 'Succeeded', { succeededNodes: 3 });

    const tasks = await world.tasks('again');
    expect(tasks.map(({ metadata }) => metadata.uid)).toEqual([...uids, expect.any(String)]);
    expect(tasks.map(controllerOf)).toEqual(NODES.map(() => controllerReference(group)));
    expect(await world.creations('again')).toEqual(NODES);
    expect(world.ran('again')).toEqual(['n1:1', 'n1:2', 'n2:1', 'n2:2', 'n3:1', 'n3:2']);
    await world.hasEvent(group, 'TaskAdopted');
  });

  test('an orphan that arrives mid-run is adopted under its own name', async () => {
    const group = await world.createGroup('manual-late');
    await world.begin('manual-late-n1');
    await createTask('manual-mine', 'manual-late', { nodeName: 'n2' });
    await eventually(async () => expect(await ownerOf('manual-mine')).toBe(group.metadata.uid));
    await world.finish('manual-mine');
    await world.finish('manual-late-n1');
    await world.task('manual-late-n3');
    expect(await world.creations('manual-late')).toEqual(['n1', 'n3']);
  });

  test.each([
    ['mode', { executionMode: 'DryRun' as const }, /mode DryRun, and the group Auto/],
    ['commands', { commands: [{ fail: {} }] }, /other commands/],
    ['node', { nodeName: 'elsewhere' }, /not one of the group's/],
  ])('an orphan with another %s is reported, not adopted and not doubled', async (what, spec, message) => {
    const name = `differs-${what}`;
    await createTask(`manual-${what}`, name, spec);
    await world.createGroup(name);
    const { ready } = await world.reaches(name, 'InvalidTask', {
      errorReason: 'InvalidState',
      invalidNodes: 1,
    });
    expect(ready.message).toMatch(message);
    await manager.idle();
    expect(await ownerOf(`manual-${what}`)).toBeUndefined();
    expect(await world.creations(name)).toEqual([]);
    await deleteTask(`manual-${what}`);
    await world.reaches(name, 'Succeeded');
  });

  test("another group's tasks are neither counted nor taken", async () => {
    const first = await world.createGroup('first', { nodeFilter: 'Head' });
    await world.reaches('first', 'Succeeded');
    await world.createGroup('second', first.spec);
    await world.reaches('second', 'Succeeded', { nodes: 1 });
    expect(world.ran('second')).toEqual(['n1:1']);
    expect(await ownerOf('first-n1')).toBe(first.metadata.uid);
  });

  test('a name that is taken is reported without a hot loop, until it is free', async () => {
    await createTask('manual-clash-n1', 'unrelated');
    const group = await world.createGroup('manual-clash');
    const { ready } = await world.reaches('manual-clash', 'NameConflict', { errorReason: 'InvalidState' });
    expect(ready.message).toContain('manual-clash-n1');
    await world.hasEvent(group, 'NameConflict', 'Warning');
    await eventually(async () =>
      expect(findCondition(await world.task('manual-clash-n1'), 'Ready')?.reason).toBe('WaitingForAgent'),
    );
    const since = await world.cluster.audit.mark();
    const tries = () => manager.metric('controller_runtime_reconcile_errors_total');
    const before = await tries();
    await eventually(async () => expect(await tries()).toBeGreaterThan(before));
    expect(await world.cluster.audit.writes({ since })).toEqual([]);
    await deleteTask('manual-clash-n1');
    await world.reaches('manual-clash', 'WaitingForAgent');
  });
});

describe('a task that is taken away', () => {
  test('holds its slot while it runs, and its success counts', async () => {
    const group = await world.createGroup('manual-slot');
    await world.begin('manual-slot-n1');
    await world.relabel('manual-slot-n1', 'gone');
    await isReleased('manual-slot-n1', [TASK_FINALIZER]);
    await world.hasEvent(group, 'TaskReleased');
    await world.reaches('manual-slot', 'Running', { runningNodes: 1 });
    await manager.idle();
    expect(await world.creations('manual-slot')).toEqual(['n1']);
    await world.finish('manual-slot-n1');
    await world.reaches('manual-slot', 'WaitingForAgent', { succeededNodes: 1 });
    expect(await world.creations('manual-slot')).toEqual(['n1', 'n2']);
  });

  test('is reported if unfinished, and adopted when its labels return', async () => {
    const group = await world.createGroup('manual-back');
    // A task that loses its owner before it has a status looks like one from a backup.
    await eventually(async () =>
      expect((await world.task('manual-back-n1')).status?.conditions).toBeDefined(),
    );
    await world.relabel('manual-back-n1', 'gone');
    await isReleased('manual-back-n1');
    await world.reaches('manual-back', 'TaskReleased', { invalidNodes: 1 });
    await world.relabel('manual-back-n1', 'manual-back');
    await world.reaches('manual-back', 'WaitingForAgent');
    expect(await ownerOf('manual-back-n1')).toBe(group.metadata.uid);
  });

  test('is not made again if it had finished, even when the manager saw neither happen', async () => {
    await world.createGroup('manual-once', { createStrategy: 'Parallel', maxParallel: 2 });
    await world.task('manual-once-n2');
    await manager.kill();
    await world.setStatus('manual-once-n1', DONE);
    await world.setStatus('manual-once-n2', DONE);
    await deleteTask('manual-once-n1');
    await world.relabel('manual-once-n2', 'gone');
    await manager.restart();
    await world.isGone(RuntimeTasks, 'manual-once-n1');
    await isReleased('manual-once-n2');
    await deleteTask('manual-once-n2');
    await world.finish('manual-once-n3');
    await world.reaches('manual-once', 'Succeeded', { succeededNodes: 3 });
    expect(await world.creations('manual-once')).toEqual(NODES);
  });

  test('is not made again if it had started, but the user can supply another', async () => {
    const commands = [{ pass: {} }, { pass: {} }];
    await world.createGroup('manual-cut', { nodeFilter: 'Head', commands });
    await world.begin('manual-cut-n1');
    await deleteTask('manual-cut-n1');
    await world.reaches('manual-cut', 'WaitingForCommand', { runningNodes: 1 });
    await world.finish('manual-cut-n1');
    await world.isGone(RuntimeTasks, 'manual-cut-n1');
    await world.reaches('manual-cut', 'TaskLost', { errorReason: 'InvalidState' });
    await createTask('manual-replacement', 'manual-cut', { commands });
    await world.finish('manual-replacement');
    await world.reaches('manual-cut', 'Succeeded');
    expect(await world.creations('manual-cut')).toEqual(['n1']);
  });
});

describe('under faults', () => {
  test('a stale task cache and a lost answer exceed no limit and double nothing', async () => {
    const flush = proxy.holdWatches({ path: /runtimetasks$/ });
    const lost = proxy.dropAnswer({ ...CREATE_TASK, times: 1 });
    await world.createGroup('manual-stale', { createStrategy: 'Parallel', maxParallel: 2 });
    await eventually(() => expect(lost.hits).toBe(1));
    for (const poke of ['a', 'b', 'c'])
      await world.cluster.kubectl(['annotate', 'runtimetaskgroup', 'manual-stale', `${poke}=1`]);
    expect(await world.creations('manual-stale')).toEqual(['n1']);
    flush();
    await world.task('manual-stale-n2');
    await world.reaches('manual-stale', 'WaitingForAgent');
    await manager.idle();
    expect(await world.creations('manual-stale')).toEqual(['n1', 'n2']);
  });

  test('a new group finds orphans and nodes that the caches do not show yet', async () => {
    const flush = proxy.holdWatches({ path: /(runtimetasks|nodes)$/ });
    await world.cluster.nodes.add({ name: 'n4', labels: { pool: 'main' } });
    await createTask('manual-unseen', 'manual-blind');
    await world.createGroup('manual-blind');
    const { status } = await world.reaches('manual-blind', 'Running', { nodes: 4 });
    flush();
    await world.cluster.nodes.remove('n4');
    await world.reaches('manual-blind', 'WaitingForAgent', { lostNodes: 1 });
    expect(status?.progress?.[0]).toMatchObject({ task: 'manual-unseen' });
    expect(await world.creations('manual-blind')).toEqual([]);
  });

  test.each([
    ['before', CREATE_TASK],
    ['after', { method: 'PATCH', path: 'crash-after/status', where: () => hasCreated() }],
  ])('a crash %s a task is created leaves exactly one', async (when, request) => {
    const name = `manual-crash-${when}`;
    proxy.requests.length = 0;
    const stuck = proxy.hang(request);
    await world.createGroup(name);
    await eventually(() => expect(stuck.hits).toBe(1));
    await manager.kill();
    await eventually(() => expect(proxy.openConnections).toBe(0));
    stuck.remove();
    expect((await world.group(name)).status?.progress?.[0]).toMatchObject({ state: 'Creating' });
    if (when === 'after') {
      await world.setStatus(`${name}-n1`, DONE);
      await deleteTask(`${name}-n1`);
    }
    await manager.restart();
    await world.reaches(name, 'WaitingForAgent');
    expect(await world.creations(name)).toEqual(when === 'after' ? ['n1', 'n2'] : ['n1']);
  });

  test('a refused task shows in the condition and is tried again', async () => {
    const body = { kind: 'Status', code: 403, reason: 'Forbidden', message: 'denied by policy' };
    const refusal = proxy.respond(CREATE_TASK, { code: 403, body });
    const group = await world.createGroup('refused');
    expect((await world.reaches('refused', 'Forbidden')).ready.message).toMatch(
      /RuntimeTask refused-n1: denied by policy/,
    );
    await world.hasEvent(group, 'Forbidden', 'Warning');
    refusal.remove();
    await world.reaches('refused', 'Succeeded');
  });

  test('a deletion waits for a command whose start the cache does not show', async () => {
    await world.createGroup('manual-race');
    await world.reaches('manual-race', 'WaitingForAgent');
    await manager.idle();
    const flush = proxy.holdWatches({ path: /runtimetasks$/ });
    await world.begin('manual-race-n1');
    await world.cluster.client.delete(RuntimeTaskGroups, { name: 'manual-race' });
    await world.reaches('manual-race', 'WaitingForCommand');
    flush();
    await world.finish('manual-race-n1');
    await world.isGone(RuntimeTaskGroups, 'manual-race');
  });
});

test('nothing is written at rest with adopted and released tasks about', async () => {
  await createTask('manual-found', 'manual-keeps');
  await world.createGroup('manual-keeps');
  await world.reaches('manual-keeps', 'WaitingForAgent');
  await world.createGroup('manual-loses', { nodeFilter: 'Tail' });
  await world.task('manual-loses-n2');
  await world.relabel('manual-loses-n2', 'gone');
  await world.reaches('manual-loses', 'TaskReleased');
  await isReleased('manual-loses-n2');
  await expectNoWritesAtRest(world.cluster, manager);
});

function hasCreated(): boolean {
  return proxy.requestsMatching(CREATE_TASK).length > 0;
}
