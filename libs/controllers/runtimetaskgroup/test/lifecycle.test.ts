import { Nodes } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import {
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  repositoryPath,
  samplesFolder,
} from '@tutti/testing';
import { RuntimeTaskGroups } from '../src/api/group.ts';
import { Operations } from '../src/api/operation.ts';
import { RuntimeTasks } from '../src/api/task.ts';
import { UID_LABEL } from '../src/metadata.ts';
import { reaches } from './operations.ts';
import { groupDraft, NODES, World } from './world.ts';

let world: World;
let manager: Manager;
beforeAll(async () => {
  world = await World.start();
  manager = await world.cluster.startManager();
});
afterEach(() => world.freeNodes());
afterAll(() => world.cluster.stop());

const twoCommands = [{ pass: {} }, { pass: {} }];
const remove = (kind: string, name: string, cascade = 'background') =>
  world.cluster.kubectl(['delete', kind, name, `--cascade=${cascade}`, '--wait=false']);

describe('a group', () => {
  test('from the example becomes Ready', async () => {
    await world.cluster.kubectl([
      'apply',
      '--validate=strict',
      '-f',
      repositoryPath('deploy/examples/runtimetaskgroup.yaml'),
    ]);
    await world.cluster.kubectl([
      'wait',
      '--for=condition=Ready',
      'runtimetaskgroup/roll-call',
      '--timeout=60s',
    ]);
    expect(await world.cluster.kubectl(['get', 'runtimetaskgroup', 'roll-call'])).toMatch(/Succeeded +3 +3/);
  });

  test('without an owner runs node after node, and ends with no finalizer left', async () => {
    const group = await world.createGroup('serial', { commands: twoCommands });
    await world.reaches('serial', 'Succeeded', {
      phase: 'Succeeded',
      nodes: 3,
      succeededNodes: 3,
      executionMode: 'Auto',
    });
    expect(world.ran('serial')).toEqual(['n1:1', 'n1:2', 'n2:1', 'n2:2', 'n3:1', 'n3:2']);
    expect(await world.task('serial-n1')).toMatchObject({
      metadata: { labels: { app: 'serial' }, ownerReferences: [controllerReference(group)] },
      spec: { nodeName: 'n1', executionMode: 'Auto', commands: twoCommands },
    });
    await world.hasEvent(group, 'Succeeded');
    await eventually(async () => {
      const all = [await world.group('serial'), ...(await world.tasks('serial'))];
      expect(all.flatMap(({ metadata }) => metadata.finalizers ?? [])).toEqual([]);
    });
  });

  test('says that nothing has started its task, and makes one again that is deleted unstarted', async () => {
    await world.createGroup('manual-idle');
    const { ready } = await world.reaches('manual-idle', 'WaitingForAgent');
    expect(ready.message).toMatch(/manual-idle-n1 on node n1: The agent is starting/);
    const first = await world.task('manual-idle-n1');
    expect([first.status?.phase, first.status?.startTime]).toEqual(['Pending', undefined]);
    await remove('runtimetask', 'manual-idle-n1');
    await eventually(async () =>
      expect((await world.task('manual-idle-n1')).metadata.uid).not.toBe(first.metadata.uid),
    );
  });

  test('names the node, command and cause of a failure, and goes on only by recoveryMode', async () => {
    const group = await world.createGroup('fails', { commands: [{ pass: {} }, { fail: {} }] });
    const failed = { phase: 'Failed', errorReason: 'FailedNodes', failedNodes: 1 };
    const { status } = await world.reaches('fails', 'TaskFailed', failed);
    expect(status?.errorMessage).toMatch(/node n1 failed at command 2 \(fail\): ExecutionError: The fail/);
    await world.hasEvent(group, 'TaskFailed', 'Warning');
    await manager.idle();
    expect(world.ran('fails')).toEqual(['n1:1', 'n1:2']);

    const recover = (node: string, recoveryMode: string) =>
      world.cluster.client.patch(RuntimeTasks, { name: `fails-${node}` }, { spec: { recoveryMode } });
    const failsOn = (node: string, commands: number) =>
      eventually(async () => {
        expect(world.ran('fails')).toHaveLength(commands);
        expect((await world.task(`fails-${node}`)).status?.phase).toBe('Failed');
      });
    await recover('n1', 'RetryFailedCommand');
    for (const [index, node] of NODES.entries()) {
      await failsOn(node, 3 + 2 * index);
      await recover(node, 'SkipFailedCommand');
    }
    expect((await world.reaches('fails', 'Succeeded')).status?.errorReason).toBeUndefined();
  });

  test('in parallel keeps to maxParallel, and starts nothing after a failure', async () => {
    await world.createGroup('manual-par', { createStrategy: 'Parallel', maxParallel: 2 });
    await world.begin('manual-par-n2');
    await world.fail('manual-par-n1', 'disk full');
    await world.reaches('manual-par', 'TaskFailed', { phase: 'Running', runningNodes: 1, failedNodes: 1 });
    await world.finish('manual-par-n2');
    await world.reaches('manual-par', 'TaskFailed', { phase: 'Failed', succeededNodes: 1 });
    await manager.idle();
    expect(await world.creations('manual-par')).toEqual(['n1', 'n2']);
  });

  test('stops when its spec changes, releases nothing, and goes on when the change is undone', async () => {
    const group = await world.createGroup('manual-edit', { nodeFilter: 'Tail' });
    await world.begin('manual-edit-n2');
    const edit = (app: string) =>
      world.cluster.client.patch(
        RuntimeTaskGroups,
        { name: 'manual-edit' },
        {
          spec: { selector: { matchLabels: { app } }, template: { metadata: { labels: { app } } } },
        },
      );
    await edit('other');
    await world.reaches('manual-edit', 'SpecChanged', { phase: 'Failed', errorReason: 'InvalidState' });
    await world.finish('manual-edit-n2');
    await world.reaches('manual-edit', 'SpecChanged', { succeededNodes: 1 });
    await manager.idle();
    expect(await world.creations('manual-edit')).toEqual(['n2']);
    expect((await world.task('manual-edit-n2')).metadata.ownerReferences).toEqual([
      controllerReference(group),
    ]);
    await edit('manual-edit');
    await world.finish('manual-edit-n3');
    await world.reaches('manual-edit', 'Succeeded');
  });

  test('with the longest name still gets a task for each node', async () => {
    const name = 'x'.repeat(253);
    const labels = { app: 'long' };
    await world.createGroup(name, {
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { commands: [{ pass: {} }] } },
    });
    await world.reaches(name, 'Succeeded');
    expect(await world.tasks('long')).toHaveLength(3);
  });
});

describe('nodes', () => {
  const addNodes = (pool: string, ...names: string[]) =>
    Promise.all(names.map((name) => world.cluster.nodes.add({ name, labels: { pool } })));
  const inPool = (pool: string) => ({ nodeSelector: { matchLabels: { pool } } });

  test('an empty selection is reported, and the group starts when a node is labelled', async () => {
    await addNodes('none', 'late');
    const group = await world.createGroup('empty', inPool('late'));
    await world.reaches('empty', 'NoNodesSelected', { phase: 'Pending' });
    await world.hasEvent(group, 'NoNodesSelected', 'Warning');
    await world.cluster.kubectl(['label', 'node', 'late', 'pool=late', '--overwrite']);
    await world.reaches('empty', 'Succeeded', { nodes: 1 });
  });

  test('the list is fixed at the start, and a node that leaves is reported and skipped', async () => {
    await addNodes('shrinks', 's1', 's2', 's3');
    const group = await world.createGroup('manual-shrink', inPool('shrinks'));
    await world.begin('manual-shrink-s1');
    await addNodes('shrinks', 's0');
    await world.cluster.nodes.remove('s1');
    await world.task('manual-shrink-s2');
    await world.cluster.nodes.remove('s2');
    await world.isGone(RuntimeTasks, 'manual-shrink-s2');
    await world.finish('manual-shrink-s3');
    const done = await world.reaches('manual-shrink', 'Succeeded', {
      nodes: 3,
      succeededNodes: 1,
      lostNodes: 2,
    });
    expect(findCondition(done, 'NodesPresent')).toMatchObject({
      status: 'False',
      message: expect.stringContaining('s1, s2'),
    });
    await world.hasEvent(group, 'NodesLost', 'Warning');
    expect(await world.creations('manual-shrink')).toEqual(['s1', 's2', 's3']);
  });

  test('a deletion stops waiting for a command when its node is gone', async () => {
    await addNodes('dies', 'd1');
    await world.createGroup('manual-dead', inPool('dies'));
    await world.begin('manual-dead-d1');
    await remove('runtimetaskgroup', 'manual-dead');
    await world.reaches('manual-dead', 'WaitingForCommand');
    await world.cluster.nodes.remove('d1');
    await world.isGone(RuntimeTaskGroups, 'manual-dead');
    await world.isGone(RuntimeTasks, 'manual-dead-d1');
  });

  test('their status and labels do not wake a group that has started', async () => {
    await world.createGroup('manual-calm');
    await world.createGroup('marker', {
      nodeSelector: { matchLabels: { marker: 'yes' } },
      nodeFilter: 'Tail',
    });
    await world.restsBeforeAgent('manual-calm', 'n1');
    await world.reaches('marker', 'NoNodesSelected');
    await manager.idle();
    const reconciles = () => manager.metric('controller_runtime_reconcile_total');
    const before = await reconciles();
    for (let beat = 0; beat < 10; beat++) {
      await world.cluster.client.patch(
        Nodes,
        { name: 'n1' },
        { status: { capacity: { beat: `${beat}` } } },
        'status',
      );
      await world.cluster.client.patch(Nodes, { name: 'n1' }, { metadata: { labels: { beat: `${beat}` } } });
    }
    // A change that does wake a group, behind the others on the same watch, shows that they have arrived.
    await world.cluster.kubectl(['label', 'node', 'n1', 'marker=yes']);
    await eventually(async () => expect(await reconciles()).toBeGreaterThan(before));
    await manager.idle();
    expect(await reconciles()).toBe(before + 1);
  });
});

describe('under an Operation', () => {
  test("a group without a mode takes its Operation's, and follows its pause", async () => {
    const commands = [{ fail: {} }];
    await world.createOperation('dry', { executionMode: 'DryRun', paused: true }, commands);
    const operation = await reaches(world.cluster, 'dry', 'Paused');
    // As upstream makes it.
    const { metadata, spec } = groupDraft('dry', { commands }, operation);
    const labels = { [UID_LABEL]: operation.status?.uidLabel ?? '' };
    const group = await world.cluster.client.create(RuntimeTaskGroups, {
      metadata: { ...metadata, labels },
      spec,
    });
    await world.reaches('dry', 'Paused', { phase: 'Paused', paused: true, executionMode: 'DryRun' });
    await world.hasEvent(group, 'RuntimeTaskGroupPaused');
    await manager.idle();
    expect(await world.tasks('dry')).toEqual([]);
    await world.cluster.client.patch(Operations, operation.metadata, { spec: { paused: false } });
    await world.reaches('dry', 'Succeeded');
    await world.hasEvent(group, 'RuntimeTaskGroupRestarted');
    expect((await world.tasks('dry')).map(({ spec }) => spec?.executionMode)).toEqual([
      'DryRun',
      'DryRun',
      'DryRun',
    ]);
  });

  test('a dry run stays one when the Operation is edited, lost or replaced', async () => {
    const operation = await world.createOperation('manual-left', { executionMode: 'DryRun' });
    await world.begin('manual-left-n1');
    const { labels } = (await world.group('manual-left')).metadata;
    await world.cluster.client.patch(Operations, operation.metadata, { spec: { executionMode: 'Auto' } });
    await world.reaches('manual-left', 'ExecutionModeMismatch', { errorReason: 'InvalidState' });
    await remove('operation', 'manual-left', 'orphan');
    await world.finish('manual-left-n1');
    await eventually(async () =>
      expect((await world.group('manual-left')).metadata.ownerReferences).toBeUndefined(),
    );
    await world.reaches('manual-left', 'Orphaned', { executionMode: 'DryRun', succeededNodes: 1 });
    await manager.idle();
    expect(await world.creations('manual-left')).toEqual(['n1']);

    await world.cluster.client.create(Operations, {
      metadata: { name: 'heir', labels: { [UID_LABEL]: labels?.[UID_LABEL] ?? '' } },
      spec: operation.spec,
    });
    expect((await world.task('manual-left-n2')).spec?.executionMode).toBe('DryRun');
  });

  test('a Controlled group waits without being paused', async () => {
    await world.createOperation('gated', { executionMode: 'Controlled' });
    const { status } = await world.reaches('gated', 'WaitingForApproval', { phase: 'Running' });
    expect(status?.paused).toBeUndefined();
    expect((await world.task('gated-n1')).spec?.executionMode).toBe('Controlled');
    expect(world.ran('gated')).toEqual([]);
  });
});

test.each(['background', 'foreground'])(
  'a %s deletion waits for the running command, and starts no other',
  async (cascade) => {
    const release = world.cluster.agents.hold(({ task }) => task === `${cascade}-n1`);
    await world.createGroup(cascade, { commands: twoCommands });
    await eventually(() => expect(world.ran(cascade)).toEqual(['n1:1']));
    await remove('runtimetaskgroup', cascade, cascade);
    if (cascade === 'foreground') await world.isTerminating('foreground-n1');
    const { ready } = await world.reaches(cascade, 'WaitingForCommand', { phase: 'Deleted' });
    expect(ready.message).toContain(`${cascade}-n1 on node n1`);
    release();
    await world.isGone(RuntimeTaskGroups, cascade);
    await world.isGone(RuntimeTasks, `${cascade}-n1`);
    expect(world.ran(cascade)).toEqual(['n1:1']);
    expect(await world.creations(cascade)).toEqual(['n1']);
  },
);

const samples = samplesFolder();
(samples ? test : test.skip).each(['pacoxu', 'prototype'])(
  "%s's group and task run unchanged",
  async (fork) => {
    const roles = { 'node-role.kubernetes.io/control-plane': '', 'node-role.kubernetes.io/master': '' };
    await world.cluster.nodes.add('kind-control-plane');
    await world.cluster.nodes.add({ name: 'master', labels: roles });
    const files = ['runtimetask', 'runtimetaskgroup'].map(
      (kind) => `--filename=${samples}/kubeadm/${fork}/operator_v1alpha1_${kind}.yaml`,
    );
    const taskIs = (status: object) =>
      eventually(async () => expect(await world.task('task-sample')).toMatchObject({ status }));
    await world.cluster.kubectl(['apply', '--validate=strict', ...files]);

    // The sample fails on purpose.
    await taskIs({ phase: 'Failed', commandProgress: '2/3' });
    const recovery = { spec: { recoveryMode: 'SkipFailedCommand' } };
    const { metadata } = await world.cluster.client.patch(RuntimeTasks, { name: 'task-sample' }, recovery);
    await taskIs({ phase: 'Succeeded' });
    await world.reaches('taskgroup-sample2', 'Succeeded', { succeededNodes: 1 });
    const commandsOf = (uid: string) =>
      world.cluster.agents.journal.filter(({ taskUid }) => taskUid === uid).map(({ command }) => command);
    expect(commandsOf(metadata.uid)).toEqual(['pass', 'fail', 'wait']);
    expect(commandsOf((await world.task('taskgroup-sample2-master')).metadata.uid)).toEqual([
      'pass',
      'pass',
      'wait',
    ]);

    await world.cluster.kubectl(['delete', '--cascade=foreground', ...files]);
    for (const node of ['kind-control-plane', 'master']) await world.cluster.nodes.remove(node);
  },
);

test('nothing is written at rest, whether groups have finished, failed or are waiting', async () => {
  await world.createGroup('rest-done');
  await world.reaches('rest-done', 'Succeeded');
  await world.createGroup('rest-failed', { commands: [{ fail: {} }] });
  await world.reaches('rest-failed', 'TaskFailed');
  await world.createGroup('rest-empty', { nodeSelector: { matchLabels: { pool: 'empty' } } });
  await world.reaches('rest-empty', 'NoNodesSelected');
  await world.createGroup('manual-rest');
  await world.restsBeforeAgent('manual-rest', 'n1');
  await expectNoWritesAtRest(world.cluster, manager);
});
