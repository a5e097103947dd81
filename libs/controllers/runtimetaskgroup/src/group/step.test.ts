import fc from 'fast-check';
import {
  DELETING,
  DONE,
  FAILED,
  group,
  nodes,
  object,
  operation,
  ORPHAN,
  plan,
  reasonOf,
  RUNNING,
  settle,
  task,
  TIME,
  UNDER_OPERATION,
} from '../../test/builders.ts';
import type { Task } from '../api/task.ts';
import { stateOf } from '../phase.ts';

const PARALLEL = { createStrategy: 'Parallel' };
const RELABELLED = { labels: { app: 'other' } };
const RELEASED = { ...ORPHAN, ...RELABELLED };
const RETRY = { recoveryMode: 'RetryFailedCommand' };

describe('starting', () => {
  test('the start, then the intent, then the task', () => {
    const first = plan({});
    expect(first).toMatchObject({
      create: [],
      status: { startTime: TIME, phase: 'Running', executionMode: 'Auto' },
    });
    const second = plan({ group: group({}, first.status) });
    expect(second.create).toEqual([]);
    expect(second.status.progress?.map(({ state }) => state)).toEqual(['Creating', 'Waiting', 'Waiting']);
    expect(plan({ group: group({}, second.status) }).create).toEqual(['n1']);
  });

  test.each([
    ['a failed task', task('n1', FAILED), 'FailedNodes'],
    ['an invalid task', task('n9'), 'InvalidState'],
  ])('%s and none active is an error, with no start', (_name, child, errorReason) => {
    expect(settle({ tasks: [child] })).toMatchObject({
      create: [],
      status: { errorReason, startTime: undefined },
    });
  });

  test('an active task clears an old error, though the condition keeps naming the failure', () => {
    const result = plan({
      group: group({}, { errorReason: 'FailedNodes' }),
      tasks: [task('n1', FAILED), task('n2', RUNNING)],
    });
    expect([result.status.errorReason, result.status.startTime, reasonOf(result)]).toEqual([
      undefined,
      TIME,
      'TaskFailed',
    ]);
  });

  test('no nodes is not a success', () => {
    const result = settle({ nodes: [] });
    expect([result.status.phase, reasonOf(result)]).toEqual(['Pending', 'NoNodesSelected']);
  });

  test('a pause holds back a task even when its intent is stored', () => {
    const running = { group: group({}, {}, UNDER_OPERATION), operation: operation() };
    const result = settle(running, {}, { operation: operation({ paused: true }) });
    expect(result).toMatchObject({ create: [], status: { phase: 'Paused' } });
  });
});

test('nodes and tasks are paired and counted', () => {
  const tasks = [
    task('a'),
    task('b', RUNNING),
    task('c', DONE),
    task('d', FAILED),
    task('n3'),
    task('n3', {}, { name: 'twin' }),
    task('n4'),
  ];
  const { status } = plan({ nodes: nodes('a', 'b', 'c', 'd', 'n2', 'n3'), tasks });
  expect(status).toMatchObject({
    nodes: 7,
    runningNodes: 1,
    succeededNodes: 1,
    failedNodes: 1,
    invalidNodes: 2,
  });
  expect(status.progress).toContainEqual({ node: 'n2', state: 'Waiting' });
});

test.each<[string, object, Task[], string[]]>([
  ['serial, one running', {}, [task('n1', RUNNING)], []],
  ['serial, one done', { maxParallel: 3 }, [task('n1', DONE)], ['n2']],
  ['no limit', PARALLEL, [], ['n1', 'n2', 'n3']],
  ['a pending task takes a slot', { ...PARALLEL, maxParallel: 2 }, [task('n2')], ['n1']],
  ['so does a released one', { ...PARALLEL, maxParallel: 2 }, [task('n1', RUNNING, RELABELLED)], ['n2']],
  ['a failure', PARALLEL, [task('n1', FAILED), task('n2', RUNNING)], []],
  ['a recovery not yet made', PARALLEL, [task('n1', FAILED, {}, RETRY)], []],
])('whose turn it is: %s', (_name, spec, tasks, create) => {
  expect(settle({ group: group(spec), tasks }).create).toEqual(create);
});

test('control-plane nodes are upgraded one by one, even in parallel', () => {
  const labels = { 'node-role.kubernetes.io/control-plane': '' };
  const cluster = [object('Node', 'c1', { labels }), object('Node', 'c2', { labels }), ...nodes('w1', 'w2')];
  const spec = { commands: [{ kubeadmUpgradeNode: {} }] };
  const upgrade = group({ ...PARALLEL, template: { metadata: { labels: { app: 'a' } }, spec } });
  const createGiven = (...tasks: Task[]) => settle({ group: upgrade, nodes: cluster, tasks }).create;
  expect(createGiven()).toEqual(['c1', 'w1', 'w2']);
  expect(createGiven(task('c2', RUNNING, {}, spec))).toEqual(['w1', 'w2']);
  expect(createGiven(task('c1', DONE, {}, spec))).toEqual(['c2', 'w1', 'w2']);
});

test.each([
  [RETRY, 'Running'],
  [{ recoveryMode: 'retry' }, 'Failed'],
])('a failed task with %j leaves the group %s', (spec, phase) => {
  expect(settle({ tasks: [task('n1', FAILED, {}, spec)] }).status.phase).toBe(phase);
});

describe('orphans', () => {
  const DRY = { executionMode: 'DryRun' };
  const upstream = { ...ORPHAN, labels: { app: 'a', 'operator.kubeadm.x-k8s.io/uid': 'x' } };
  const claimedOnce = { ...upstream, annotations: { 'tutti.operator/inherited-mode': 'DryRun' } };

  test.each<[string, object, Task[], boolean]>([
    ["a user's, into Auto", {}, [task('n1', {}, ORPHAN)], true],
    ["a user's, into a dry run", DRY, [task('n1', {}, ORPHAN)], false],
    ['a dry run, into a dry run', DRY, [task('n1', DONE, ORPHAN, DRY)], true],
    ['a dry run, into Auto', {}, [task('n1', DONE, ORPHAN, DRY)], false],
    ["upstream's, of unknown mode", {}, [task('n1', {}, upstream)], false],
    ["upstream's, once claimed in this mode", DRY, [task('n1', {}, claimedOnce)], true],
    ['a misspelt mode', {}, [task('n1', {}, ORPHAN, { executionMode: 'auto' })], false],
    ['a second for the node', {}, [task('n1'), task('n1', {}, { ...ORPHAN, name: 'twin' })], false],
  ])('%s', (_name, spec, tasks, adopted) => {
    const result = settle({ group: group(spec), tasks });
    expect([result.adopt.length, result.status.invalidNodes]).toEqual(adopted ? [1, undefined] : [0, 1]);
    expect(result.create).not.toContain('n1');
  });

  test('an unfinished one for a node that has succeeded is refused', () => {
    const result = settle({ tasks: [task('n1', DONE)] }, { tasks: [task('n1', {}, ORPHAN)] });
    expect([result.adopt, reasonOf(result)]).toEqual([[], 'InvalidTask']);
  });
});

test.each<[string, Task[], string[], string]>([
  ['had succeeded', [task('n1', DONE)], ['n2'], 'Running'],
  ['was running', [task('n1', RUNNING)], [], 'TaskLost'],
  ['had failed', [task('n1', FAILED, DELETING)], [], 'TaskLost'],
  ['was last seen pending', [task('n1')], [], 'TaskLost'],
  ['was seen to go unstarted', [task('n1'), task('n1', {}, DELETING)], ['n1'], 'Running'],
  ['was released unstarted', [task('n1'), task('n1', {}, RELEASED)], ['n1'], 'Running'],
  ['had its status wiped', [task('n1', RUNNING), task('n1', {}, DELETING)], [], 'TaskLost'],
  ['succeeded with other commands', [task('n1', DONE, {}, { commands: [{ fail: {} }] })], [], 'TaskLost'],
])('a task is gone that %s', (_name, history, create, reason) => {
  const [first = {}, ...later] = history.map((seen) => ({ tasks: [seen] }));
  const result = settle(first, ...later, { tasks: [] });
  expect([result.create, reasonOf(result)]).toEqual([create, reason]);
});

test.each<[string, Task[], string[], string[], string]>([
  ['is skipped', [task('n1', RUNNING)], ['n1'], ['n2'], 'Running'],
  ['does not hide a failure', [task('n1', FAILED)], ['n1'], [], 'TaskFailed'],
  ['is skipped once its failure is answered', [task('n1', FAILED, {}, RETRY)], ['n1'], ['n2'], 'Running'],
  ['is no success if it was the last of all', [], ['n1', 'n2', 'n3'], [], 'AllNodesLost'],
])('a lost node %s', (_name, tasks, lost, create, reason) => {
  const result = settle({ tasks }, { lostNodes: new Set(lost) });
  expect([result.create, reasonOf(result)]).toEqual([create, reason]);
});

test('whatever is deleted, relabelled or lost in a crash, no node starts twice and the limit holds', () => {
  const action = fc.constantFrom('pass', 'pass', 'pass', 'crash', 'advance', 'advance', 'relabel', 'delete');
  const steps = fc.array(fc.tuple(action, fc.nat(3)), { minLength: 40, maxLength: 120 });
  let mostStarted = 0;
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 3 }), steps, (maxParallel, script) => {
      let parent = group({ ...PARALLEL, maxParallel });
      let tasks: Task[] = [];
      let made = 0;
      const started: unknown[] = [];
      for (const [step, pick] of script) {
        const chosen = tasks[pick % tasks.length];
        if (step === 'pass' || step === 'crash') {
          const seen = { group: parent, nodes: nodes('n1', 'n2', 'n3', 'n4') };
          const free = plan({ ...seen, tasks }).create.filter(
            (node) => !tasks.some(({ spec }) => spec?.nodeName === node),
          );
          tasks.push(...free.map((node) => task(node, {}, { uid: `uid-${made++}` })));
          if (step === 'pass') {
            parent = { ...parent, status: plan({ ...seen, tasks }).status };
            // The finalizer lets a task go once its record is stored and no command is running.
            tasks = tasks.filter(
              (child) => !child.metadata.deletionTimestamp || stateOf(child) === 'Running',
            );
          }
        } else if (chosen && step === 'advance') {
          if (stateOf(chosen) !== 'Pending') chosen.status = DONE;
          else if (!chosen.metadata.deletionTimestamp) {
            started.push(chosen.spec?.nodeName);
            chosen.status = RUNNING;
          }
        } else if (chosen) Object.assign(chosen.metadata, step === 'delete' ? DELETING : RELABELLED);
        expect(tasks.filter((child) => stateOf(child) !== 'Succeeded').length).toBeLessThanOrEqual(
          maxParallel,
        );
      }
      expect(started).toEqual([...new Set(started)]);
      mostStarted = Math.max(mostStarted, started.length);
    }),
    { seed: 7, numRuns: 200 },
  );
  expect(mostStarted).toBe(4);
});
