import { isDeleting } from '@tutti/kube';
import { byName, type Cause, claimOf, controllerOf, isControlledBy } from '@tutti/runtime';
import type { ExecutionMode } from '../api/common.ts';
import type { Group, NodeRecord } from '../api/group.ts';
import { RECOVERY_MODES, type Task } from '../api/task.ts';
import { hasError, isExecuting, stateOf } from '../family/lifecycle.ts';
import { declaredMode, modeOfOrphan } from '../family/mode.ts';
import { type Pair, pair } from '../family/pairing.ts';
import { sameWork } from '../family/signature.ts';
import type { Blueprint } from './blueprint.ts';
import { causes } from './causes.ts';

/** One node's place in a group. */
export interface Slot {
  node: string;
  state: 'missing' | 'pending' | 'running' | 'succeeded' | 'failed' | 'invalid' | 'lost';
  /** What to store. Absent for a node that the group did not select. */
  record?: NodeRecord;
  task?: Task;
  /** For a failed or invalid slot. */
  cause?: Cause;
  /** The orphan that may be adopted, for which the slot already speaks. */
  adopt?: Task;
}

export interface Roster {
  group: Group;
  /** Absent while the spec cannot be trusted. Tasks are then followed, but neither judged nor claimed. */
  blueprint?: Blueprint;
  mode?: ExecutionMode;
  mayAdopt: boolean;
  records: readonly NodeRecord[];
  /** Those that the group owns or has on record, and any orphans. */
  tasks: readonly Task[];
  lostNodes: ReadonlySet<string>;
}

/** `released` covers a task on record that the group no longer owns, and one that it is about to release. */
interface Member {
  task: Task;
  tie: 'own' | 'orphan' | 'released';
}

const FURTHEST_FIRST = ['Succeeded', 'Failed', 'Running', 'Pending'];

export function nodeOf(task: Task): string {
  const name: unknown = task.spec?.nodeName;
  return typeof name === 'string' ? name : '';
}

export function isRecovering(task: Task): boolean {
  return hasError(task) && RECOVERY_MODES.some((mode) => mode === task.spec?.recoveryMode);
}

/** Pairs nodes with tasks, and says how each node stands. */
export function slotsOf(roster: Roster): Slot[] {
  const { records, lostNodes } = roster;
  // In a large group nearly every node is just waiting or done, and each pass must get by those quickly.
  const eventful = eventfulNodes(roster);
  const members = membersOf({ ...roster, tasks: roster.tasks.filter((task) => eventful.has(nodeOf(task))) });
  const isQuiet = ({ node, taskUid, nodeLost }: NodeRecord): boolean =>
    taskUid === undefined && nodeLost === undefined && !eventful.has(node);
  const others = new Map<NodeRecord | string, Slot>();
  const pairs = pair(
    records.filter((record) => !isQuiet(record)),
    ({ node }) => node,
    members,
    ({ task }) => nodeOf(task),
  );
  for (const entry of pairs) {
    const slot = slotOf(roster, entry);
    if (slot) others.set(entry.wanted ?? entry.key, withNodePresence(slot, lostNodes.has(entry.key)));
  }
  const unselected = [...others.values()].filter(({ record }) => !record);
  return records.map((record) => others.get(record) ?? quietSlot(record)).concat(unselected);
}

/** Those that have left, or have any task but a claimed one whose success is on record. */
function eventfulNodes({ records, tasks, lostNodes }: Roster): Set<string> {
  const done = new Set<string>();
  for (const { node, state } of records) if (state === 'Succeeded') done.add(node);
  const eventful = new Set(lostNodes);
  for (const task of tasks) {
    const node = nodeOf(task);
    if (!done.has(node) || stateOf(task) !== 'Succeeded' || !controllerOf(task)) eventful.add(node);
  }
  return eventful;
}

function quietSlot(record: NodeRecord): Slot {
  return { node: record.node, state: record.state === 'Succeeded' ? 'succeeded' : 'missing', record };
}

function membersOf({ group, blueprint, mayAdopt, records, tasks }: Roster): Member[] {
  const recorded = new Set(records.filter(({ taskUid }) => taskUid).map(({ taskUid }) => taskUid));
  return tasks.flatMap((task): Member[] => {
    const owned = isControlledBy(task, group);
    const claim = claimOf(group, task, blueprint?.selector.matches(task.metadata.labels) ?? owned);
    if (claim === 'keep') return [{ task, tie: 'own' }];
    if (claim === 'adopt' && mayAdopt) return [{ task, tie: 'orphan' }];
    return owned || recorded.has(task.metadata.uid) ? [{ task, tie: 'released' }] : [];
  });
}

function furthestFirst(a: Member, b: Member): number {
  const rank = ({ task }: Member): number => FURTHEST_FIRST.indexOf(stateOf(task));
  return rank(a) - rank(b) || byName(a.task, b.task);
}

function slotOf(roster: Roster, { key: node, wanted, children }: Pair<NodeRecord, Member>): Slot | undefined {
  children.sort(furthestFirst);
  const claimable = children.filter(({ tie }) => tie !== 'released');
  if (!wanted) {
    const task = claimable[0]?.task;
    return task && { node, state: 'invalid', task, cause: causes.unselectedNode(task) };
  }
  if (wanted.state === 'Succeeded') return succeededSlot(roster, wanted, claimable);

  // A released task still speaks for its node if it is the one on record, or if there is no other.
  const recorded = children.find(({ task }) => task.metadata.uid === wanted.taskUid);
  const others = claimable.filter((member) => member !== recorded);
  const [first, ...rivals] = recorded ? [recorded, ...others] : others;
  const member = first ?? (wanted.taskUid === undefined ? children[0] : undefined);
  if (!member) return emptySlot(wanted);

  const { task, tie } = member;
  const cause =
    rivals.length > 0
      ? causes.duplicates([task, ...rivals.map((rival) => rival.task)])
      : differenceOf(roster, member);
  if (!cause) return { ...followTask(wanted, member), ...(tie === 'orphan' && { adopt: task }) };
  const followed = recorded ?? claimable.find((candidate) => candidate.tie === 'own');
  // A task that is not as wanted may have run, so it goes on record, but never as a success.
  const record = followed ? recordOf(wanted, followed.task, false) : wanted;
  return { node, state: 'invalid', record, task: followed?.task, cause };
}

/** A success on record stands whatever becomes of its task, but the node must not get another. */
function succeededSlot(roster: Roster, record: NodeRecord, members: Member[]): Slot {
  const { node } = record;
  const again = members.find(({ task }) => stateOf(task) !== 'Succeeded' && !isDeleting(task));
  if (again) return { node, state: 'invalid', record, cause: causes.alreadyDone(again.task) };
  const [only, ...more] = members;
  const returns = only?.tie === 'orphan' && more.length === 0 && !differenceOf(roster, only);
  return { node, state: 'succeeded', record, ...(returns && { adopt: only.task }) };
}

function emptySlot(record: NodeRecord): Slot {
  const { node, state, taskUid } = record;
  // Tasks are born with the finalizer, so an intent with no task behind it was never carried out.
  if (taskUid === undefined) return { node, state: 'missing', record };
  if (state === 'Released') return { node, state: 'missing', record: blank(record, 'Waiting') };
  return { node, state: 'invalid', record: { ...record, state: 'Lost' }, cause: causes.taskLost(record) };
}

function differenceOf({ blueprint, mode }: Roster, { task, tie }: Member): Cause | undefined {
  // What a released task has become matters only once it could pass for the node's success.
  if (!blueprint || (tie === 'released' && stateOf(task) !== 'Succeeded')) return undefined;
  const theirs = tie === 'orphan' ? modeOfOrphan(task) : (declaredMode(task) ?? mode);
  if (mode && theirs !== mode) return causes.otherMode(task, theirs, mode);
  return sameWork(task.spec?.commands, blueprint.spec.template.spec.commands)
    ? undefined
    : causes.otherCommands(task);
}

function followTask(previous: NodeRecord, { task, tie }: Member): Slot {
  const record = recordOf(previous, task, true);
  const slot = { node: record.node, record, task };
  const state = stateOf(task);
  if (state === 'Succeeded') return { ...slot, state: 'succeeded' };
  if (isExecuting(task)) return { ...slot, state: 'running' };
  if (tie === 'released') {
    const released = record.state === 'Pending' ? { ...record, state: 'Released' } : record;
    return { ...slot, state: 'invalid', record: released, cause: causes.released(task) };
  }
  if (state === 'Pending') return { ...slot, state: 'pending' };
  if (isDeleting(task)) return { ...slot, state: 'invalid', cause: causes.taskLost(record) };
  if (state === 'Failed' && !isRecovering(task))
    return { ...slot, state: 'failed', cause: causes.failed(task) };
  return { ...slot, state: 'running' };
}

function recordOf(previous: NodeRecord, task: Task, asWanted: boolean): NodeRecord {
  const { name, uid } = task.metadata;
  const state = stateOf(task);
  if (state === 'Succeeded' && asWanted) return blank(previous, state);
  // Neither wiping a task's status nor deleting its replacement undoes what has run on the node.
  const hasRun = ['Running', 'Failed', 'Lost'].includes(previous.state);
  if (state === 'Pending' && !hasRun && isDeleting(task)) return blank(previous, 'Waiting');
  const begun = state === 'Succeeded' || (state === 'Pending' && hasRun);
  return { ...blank(previous, begun ? 'Running' : state), task: name, taskUid: uid };
}

function blank({ node, controlPlane }: NodeRecord, state: string): NodeRecord {
  return { node, state, ...(controlPlane && { controlPlane }) };
}

/** A node that has left is skipped. A failure there still stops the group until somebody has looked at it. */
function withNodePresence(slot: Slot, lost: boolean): Slot {
  if (!slot.record || slot.record.state === 'Succeeded') return slot;
  const { nodeLost, ...record } = slot.record;
  if (!lost) return { ...slot, record };
  return {
    ...slot,
    state: slot.state === 'failed' ? 'failed' : 'lost',
    record: { ...record, nodeLost: true },
  };
}
