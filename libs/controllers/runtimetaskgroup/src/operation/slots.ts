import { isDeleting } from '@tutti/kube';
import { type Cause, claimOf, Problem, readSpec } from '@tutti/runtime';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import type { Operation, Step } from '../api/operation.ts';
import { stateOf } from '../family/lifecycle.ts';
import { pair } from '../family/pairing.ts';
import { sameWork } from '../family/signature.ts';
import type { Charter } from './blueprint.ts';
import { causes } from './causes.ts';
import { UID_LABEL } from './naming.ts';
import { isOver, nodesOf } from './steps.ts';

/** One group's place in an Operation. */
export interface Slot {
  state: 'missing' | 'pending' | 'running' | 'succeeded' | 'failed' | 'invalid' | 'skipped';
  /** What to store. Absent for a group that is not in the plan. */
  step?: Step;
  group?: Group;
  /** For a failed or invalid slot. */
  cause?: Cause;
  /** The group is an orphan, and may be adopted now. */
  adopts?: boolean;
}

export interface Roster {
  operation: Operation;
  charter: Charter;
  /** Those that the Operation owns or has on record, and the orphans with its uid label. */
  groups: readonly Group[];
  /** Of the nodes that matter now, those that have left the cluster. */
  lostNodes: ReadonlySet<string>;
  /** The groups in which `kubeadm upgrade apply` is behind a task that could not finish. */
  applied: ReadonlySet<string>;
}

const SLOT_STATES = {
  Pending: 'pending',
  Running: 'running',
  Succeeded: 'succeeded',
  Failed: 'failed',
} as const;

export function isSelected({ uidLabel }: Charter, { metadata }: Group): boolean {
  return metadata.labels?.[UID_LABEL] === uidLabel;
}

/** The nodes that a group has chosen, or will. Undefined for one of upstream's that has not said. */
export function chosenBy({ spec, status }: Group): string[] | undefined {
  return spec?.nodeNames ?? status?.progress?.map(({ node }) => node);
}

/** Pairs steps with groups by name, in the plan's order, and says how each stands. */
export function slotsOf(roster: Roster): Slot[] {
  const { operation, charter, groups } = roster;
  const recorded = new Set(charter.plan.map(({ groupUid }) => groupUid));
  const members = groups.filter(
    (group) =>
      recorded.has(group.metadata.uid) ||
      (isSelected(charter, group) && claimOf(operation, group, true) !== 'ignore'),
  );
  let isTurn = true;
  return pair(
    charter.plan,
    ({ group }) => group,
    members,
    ({ metadata }) => metadata.name,
  ).flatMap(({ wanted, children: [group] }) => {
    if (!wanted) return group && !isDeleting(group) ? [unplannedSlot(roster, group)] : [];
    const slot = isOver(wanted)
      ? finishedSlot(roster, wanted, group)
      : openSlot(roster, wanted, group, isTurn);
    isTurn &&= slot.step !== undefined && isOver(slot.step);
    return [slot];
  });
}

function isOrphan({ operation, charter }: Roster, group: Group): boolean {
  return claimOf(operation, group, isSelected(charter, group)) === 'adopt';
}

function modeDifference(roster: Roster, group: Group): Cause | undefined {
  const ours = roster.charter.executionMode;
  // Upstream's groups have no mode of their own. An orphan among them may have been a dry run.
  const theirs =
    group.spec?.executionMode ?? group.status?.executionMode ?? (isOrphan(roster, group) ? undefined : ours);
  return theirs === ours ? undefined : causes.otherMode(group, theirs, ours);
}

function workDifference(roster: Roster, step: Step, group: Group): Cause | undefined {
  // What upstream has finished for this Operation stands, though its commands were in another order.
  if (!group.spec?.executionMode && !isOrphan(roster, group) && stateOf(group) === 'Succeeded')
    return undefined;
  const spec = readSpec(RuntimeTaskGroups, group);
  if (spec instanceof Problem || !sameWork(spec.template.spec.commands, step.commands))
    return causes.otherWork(group, 'commands');
  if (group.metadata.uid === step.groupUid) return undefined;
  const present = (nodes: readonly string[]): string =>
    nodes
      .filter((node) => !roster.lostNodes.has(node))
      .sort()
      .join();
  const theirs = chosenBy(group);
  // One that has not chosen could take any node. Only upstream's own are trusted with that.
  if (theirs ? present(theirs) !== present(nodesOf(step, roster.charter.plan)) : isOrphan(roster, group))
    return causes.otherWork(group, 'nodes');
  const limit = spec.createStrategy === 'Parallel' ? (spec.maxParallel ?? Infinity) : 1;
  const isWider =
    stateOf(group) !== 'Succeeded' && Math.min(limit, theirs?.length ?? Infinity) > (step.maxParallel ?? 1);
  return isWider ? causes.otherWork(group, 'limits') : undefined;
}

function unplannedSlot(roster: Roster, group: Group): Slot {
  const state = stateOf(group);
  const cause = modeDifference(roster, group);
  if (cause) return { state: 'invalid', group, cause };
  if (state === 'Succeeded') return { state: 'succeeded', group, adopts: isOrphan(roster, group) };
  return { state: state === 'Failed' ? 'failed' : 'invalid', group, cause: causes.unplanned(group) };
}

/** An outcome on record stands whatever becomes of its group. */
function finishedSlot(roster: Roster, step: Step, group: Group | undefined): Slot {
  const state = step.state === 'Skipped' ? 'skipped' : 'succeeded';
  if (!group || isDeleting(group)) return { state, step };
  if (group.metadata.uid !== step.groupUid)
    return { state: 'invalid', step, group, cause: causes.alreadyDone(group) };
  return { state, step, group, adopts: isOrphan(roster, group) };
}

function openSlot(roster: Roster, step: Step, group: Group | undefined, isTurn: boolean): Slot {
  const nodes = nodesOf(step, roster.charter.plan);
  const isDeserted = isTurn && nodes.every((node) => roster.lostNodes.has(node));
  const lost: Slot = { state: 'invalid', step: { ...step, state: 'Lost' }, cause: causes.groupLost(step) };
  if (!group) {
    if (step.groupUid !== undefined) return lost;
    // Groups are born with the finalizer, so an intent with no group behind it was never carried out.
    return isDeserted ? desertedSlot(roster, step, nodes) : { state: 'missing', step };
  }

  const state = stateOf(group);
  const adopts = isOrphan(roster, group);
  const cause = modeDifference(roster, group) ?? workDifference(roster, step, group);
  const isRecorded = group.metadata.uid === step.groupUid;
  if (isDeleting(group) && (cause ?? state !== 'Succeeded'))
    return isRecorded || !cause
      ? { ...lost, step: { ...step, state: 'Lost', groupUid: group.metadata.uid } }
      : { state: 'invalid', step, cause };
  if (cause) return { state: 'invalid', step, group, cause };

  const followed = { ...step, state, groupUid: group.metadata.uid, lostNodes: lostIn(group, nodes) };
  if (state === 'Succeeded') return { state: 'succeeded', step: followed, group, adopts };
  if (adopts && !isTurn) return { state: 'missing', step };
  if (!adopts && claimOf(roster.operation, group, isSelected(roster.charter, group)) !== 'keep')
    return { state: 'invalid', step: followed, group, cause: causes.released(step) };
  // A failure on a node that has left still waits for somebody to look at it.
  if (isDeserted && !group.status?.failedNodes && group.status?.lostNodes === group.status?.nodes)
    return { ...desertedSlot(roster, followed, nodes), group, adopts };
  return {
    state: SLOT_STATES[state],
    step: followed,
    group,
    adopts,
    ...(state === 'Failed' && { cause: causes.failed(group) }),
  };
}

function desertedSlot({ applied }: Roster, step: Step, lostNodes: string[]): Slot {
  if (step.commands.some(({ kubeadmUpgradeApply }) => kubeadmUpgradeApply) && !applied.has(step.group))
    return { state: 'failed', step: { ...step, lostNodes }, cause: causes.applyLost(lostNodes) };
  return { state: 'skipped', step: { ...step, state: 'Skipped', lostNodes } };
}

/** Those that left while the group ran, and those that had left before it chose. */
function lostIn({ status }: Group, nodes: readonly string[]): string[] | undefined {
  if (!status?.progress) return undefined;
  const present = new Set(status.progress.filter(({ nodeLost }) => !nodeLost).map(({ node }) => node));
  const lost = nodes.filter((node) => !present.has(node));
  return lost.length > 0 ? lost : undefined;
}
