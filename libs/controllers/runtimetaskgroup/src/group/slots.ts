import { isDeleting } from '@tutti/kube';
import {
  byName,
  type Cause,
  claimOf,
  controllerOf,
  isControlledBy,
  listOf,
  Problem,
  readSpec,
} from '@tutti/runtime';
import { isFindingReason } from '../api/checks.ts';
import { isCheckCommand } from '../api/commands.ts';
import type { ExecutionMode } from '../api/common.ts';
import type { Group, NodeRecord } from '../api/group.ts';
import { RECOVERY_MODES, RuntimeTasks, type Task } from '../api/task.ts';
import { declaredMode, modeOfOrphan } from '../execution-mode.ts';
import { nodeOf } from '../nodes.ts';
import { isStoppedByFinding, type Slot, titleOfTask, withoutMiddle } from '../parent/step.ts';
import { hasError, isExecuting, stateOf } from '../phase.ts';
import { sameCommands } from '../signature.ts';
import type { CheckedSpec } from './spec.ts';

const MAX_QUOTED_ERROR = 300;
const FURTHEST_FIRST = ['Succeeded', 'Failed', 'Running', 'Pending'];

export type NodeSlot = Slot<NodeRecord, Task>;
type Verdict = Omit<NodeSlot, 'name'>;

interface Inputs {
  group: Group;
  /** Absent while the spec is invalid. Tasks are then followed, but neither compared with it nor claimed. */
  checked?: CheckedSpec;
  mode?: ExecutionMode;
  mayAdopt: boolean;
  records: readonly NodeRecord[];
  tasks: readonly Task[];
  lostNodes: ReadonlySet<string>;
}

/** `released` covers a task on record that the group no longer owns, and one that it is about to release. */
interface Member {
  task: Task;
  claim: 'own' | 'orphan' | 'released';
}

export function isRecovering(task: Task): boolean {
  return hasError(task) && RECOVERY_MODES.some((mode) => mode === task.spec?.recoveryMode);
}

/** Pairs nodes with tasks: a slot for each record, and then one for each other node that has a task. */
export function slotsOf(inputs: Inputs): NodeSlot[] {
  const { records, lostNodes } = inputs;
  const members = new Map<string, Member[]>();
  for (const member of membersOf(inputs).sort(furthestFirst))
    members.set(nodeOf(member.task), [...(members.get(nodeOf(member.task)) ?? []), member]);
  const slots = records.map((record): NodeSlot => {
    const { node: name, state, taskUid, nodeLost } = record;
    const ofNode = members.get(name);
    members.delete(name);
    // In a large group nearly every node is just waiting or done, and each pass must get by those quickly.
    if (!ofNode && taskUid === undefined && nodeLost === undefined && !lostNodes.has(name))
      return { name, state: state === 'Succeeded' ? 'succeeded' : 'missing', record };
    return { name, ...withNodePresence(judgeNode(inputs, record, ofNode ?? []), lostNodes.has(name)) };
  });
  for (const name of [...members.keys()].sort()) {
    const child = members.get(name)?.find(({ claim }) => claim !== 'released')?.task;
    if (!child) continue;
    const cause = invalidTask(child, "matches the selector, but that node is not one of the group's");
    slots.push({ name, state: 'invalid', child, cause });
  }
  return slots;
}

/** Leaves out the nodes whose success is on record, and whose tasks have all succeeded and have an owner. */
function membersOf({ group, checked, mayAdopt, records, tasks }: Inputs): Member[] {
  const settled = new Set(records.filter(({ state }) => state === 'Succeeded').map(({ node }) => node));
  for (const task of tasks)
    if (stateOf(task) !== 'Succeeded' || !controllerOf(task)) settled.delete(nodeOf(task));
  const recorded = new Set(records.filter(({ taskUid }) => taskUid).map(({ taskUid }) => taskUid));
  return tasks
    .filter((task) => !settled.has(nodeOf(task)))
    .flatMap((task): Member[] => {
      const owned = isControlledBy(task, group);
      const claim = claimOf(group, task, checked?.selector.matches(task.metadata.labels) ?? owned);
      if (claim === 'keep') return [{ task, claim: 'own' }];
      if (claim === 'adopt' && mayAdopt) return [{ task, claim: 'orphan' }];
      return owned || recorded.has(task.metadata.uid) ? [{ task, claim: 'released' }] : [];
    });
}

function furthestFirst(a: Member, b: Member): number {
  const rank = ({ task }: Member): number => FURTHEST_FIRST.indexOf(stateOf(task));
  return rank(a) - rank(b) || byName(a.task, b.task);
}

function judgeNode(inputs: Inputs, previous: NodeRecord, members: Member[]): Verdict {
  const claimable = members.filter(({ claim }) => claim !== 'released');
  if (previous.state === 'Succeeded') return judgeSucceeded(inputs, previous, claimable);

  // A released task still counts for its node if it is the one on record, or if there is no other.
  const recorded = members.find(({ task }) => task.metadata.uid === previous.taskUid);
  const candidates = recorded ? [recorded, ...claimable.filter((member) => member !== recorded)] : claimable;
  const member = candidates[0] ?? (previous.taskUid === undefined ? members[0] : undefined);
  if (!member) return judgeEmpty(previous);

  const cause = candidates.length > 1 ? duplicates(previous, candidates) : differenceOf(inputs, member);
  if (!cause)
    return { ...judgeTask(previous, member), ...(member.claim === 'orphan' && { adopt: member.task }) };
  const child = (recorded ?? claimable.find(({ claim }) => claim === 'own'))?.task;
  // A task that is not as wanted may have run, so it goes on record, but never as a success.
  return { state: 'invalid', record: child ? recordOf(previous, child, false) : previous, child, cause };
}

/** A success on record stands whatever becomes of its task, but the node must not get another. */
function judgeSucceeded(inputs: Inputs, record: NodeRecord, members: Member[]): Verdict {
  const again = members.find(({ task }) => stateOf(task) !== 'Succeeded' && !isDeleting(task));
  if (again)
    return {
      state: 'invalid',
      record,
      cause: invalidTask(again.task, 'would repeat work that has succeeded'),
    };
  const [only, ...more] = members;
  const returns = only?.claim === 'orphan' && more.length === 0 && !differenceOf(inputs, only);
  return { state: 'succeeded', record, ...(returns && { adopt: only.task }) };
}

function judgeEmpty(record: NodeRecord): Verdict {
  // A task is created with the finalizer and cannot vanish unrecorded, so this one was never created.
  if (record.taskUid === undefined) return { state: 'missing', record };
  if (record.state === 'Released') return { state: 'missing', record: withoutTask(record, 'Waiting') };
  return { state: 'invalid', record: { ...record, state: 'Lost' }, cause: taskLost(record) };
}

function differenceOf({ checked, mode }: Inputs, { task, claim }: Member): Cause | undefined {
  // What a released task has become matters only once it could pass for the node's success.
  if (!checked || (claim === 'released' && stateOf(task) !== 'Succeeded')) return undefined;
  const theirs = claim === 'orphan' ? modeOfOrphan(task) : (declaredMode(task) ?? mode);
  if (mode && theirs !== mode)
    return invalidTask(task, `has the execution mode ${theirs ?? '(unknown)'}, and the group ${mode}`);
  if (sameCommands(task.spec?.commands, checked.spec.template.spec.commands)) return undefined;
  return invalidTask(task, 'has other commands than the template');
}

function judgeTask(previous: NodeRecord, { task, claim }: Member): Verdict {
  const record = recordOf(previous, task, true);
  const slot = { record, child: task };
  const state = stateOf(task);
  if (state === 'Succeeded') return { ...slot, state: 'succeeded' };
  if (isExecuting(task)) return { ...slot, state: 'running' };
  if (claim === 'released') {
    const message = `${titleOfTask(task)} has left the group unfinished, and no second task is made while it exists. Restore its labels to go on`;
    const released: NodeRecord = record.state === 'Pending' ? { ...record, state: 'Released' } : record;
    return { ...slot, state: 'invalid', record: released, cause: { reason: 'TaskReleased', message } };
  }
  if (state === 'Pending' || isDeletedCheck(task)) return { ...slot, state: 'pending' };
  if (isDeleting(task)) return { ...slot, state: 'invalid', cause: taskLost(record) };
  const { errorReason: reason = '', errorMessage: message = '' } = task.status ?? {};
  // It names the node and the ways out. A recovery mode only repeats the check, which may well fail again.
  if (isFindingReason(reason)) return { ...slot, state: 'failed', cause: { reason, message } };
  if (state === 'Failed' && !isRecovering(task)) return { ...slot, state: 'failed', cause: taskFailed(task) };
  return { ...slot, state: 'running' };
}

function recordOf(previous: NodeRecord, task: Task, asWanted: boolean): NodeRecord {
  const { name, uid } = task.metadata;
  const state = stateOf(task);
  if (state === 'Succeeded' && asWanted) return withoutTask(previous, state);
  // Neither wiping a task's status nor deleting its replacement undoes what has run on the node.
  const hasRun = ['Running', 'Failed', 'Lost'].includes(previous.state);
  if ((state === 'Pending' && !hasRun && isDeleting(task)) || isDeletedCheck(task))
    return withoutTask(previous, 'Waiting');
  const begun = state === 'Succeeded' || (state === 'Pending' && hasRun);
  return { ...withoutTask(previous, begun ? 'Running' : state), task: name, taskUid: uid };
}

/** A check has changed nothing, so it can be made again. */
function isDeletedCheck(task: Task): boolean {
  const spec = isDeleting(task) ? readSpec(RuntimeTasks, task) : undefined;
  return spec !== undefined && !(spec instanceof Problem) && spec.commands.every(isCheckCommand);
}

function withoutTask({ node, controlPlane }: NodeRecord, state: NodeRecord['state']): NodeRecord {
  return { node, state, ...(controlPlane && { controlPlane }) };
}

/** A node that has left is skipped. A failed command there still stops the group until somebody has looked at it. */
function withNodePresence(slot: Verdict, lost: boolean): Verdict {
  if (!slot.record || slot.record.state === 'Succeeded') return slot;
  const { nodeLost, ...record } = slot.record;
  if (!lost) return { ...slot, record };
  if (isStoppedByFinding(slot))
    return { ...slot, state: 'skipped', cause: undefined, record: { ...record, nodeLost: true } };
  return {
    ...slot,
    state: slot.state === 'failed' ? 'failed' : 'skipped',
    record: { ...record, nodeLost: true },
  };
}

function invalidTask(task: Task, why: string): Cause {
  return { reason: 'InvalidTask', message: `${titleOfTask(task)} ${why}` };
}

function duplicates({ node }: NodeRecord, members: Member[]): Cause {
  const names = members.map(({ task }) => task.metadata.name).sort();
  return { reason: 'InvalidTask', message: `Node ${node} has more than one task: ${listOf(names)}` };
}

function taskLost({ task = '', node }: NodeRecord): Cause {
  const message =
    `Task ${task} on node ${node} was deleted unfinished and may have run, so it is not made again. ` +
    'To repeat it, create an equal task yourself';
  return { reason: 'TaskLost', message };
}

function taskFailed(task: Task): Cause {
  const { currentCommand: number = 0, errorReason, errorMessage } = task.status ?? {};
  const spec: Partial<Task['spec']> = task.spec;
  const [name] = Object.keys(spec?.commands?.[number - 1] ?? {});
  const place = number ? ` at command ${number}${name ? ` (${name})` : ''}` : '';
  const characters = Array.from([errorReason, errorMessage].filter(Boolean).join(': '));
  // A drain's error ends with the field to set.
  const limit = name === 'kubectlDrain' ? Infinity : MAX_QUOTED_ERROR;
  const error = characters.slice(0, limit).join('') + (characters.length > limit ? '...' : '');
  const remedy =
    name === 'kubectlDrain'
      ? 'To retry it unchanged or skip it, set its spec.recoveryMode'
      : 'Set its spec.recoveryMode to go on';
  return {
    reason: 'TaskFailed',
    message: withoutMiddle(`${titleOfTask(task)} failed${place}: ${error}. ${remedy}`),
  };
}
