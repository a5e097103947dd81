import { isDeepStrictEqual } from 'node:util';
import { isDeleting, type Node, Nodes, type ObjectKey } from '@tutti/kube';
import {
  controllerOf,
  hasFinalizer,
  type Index,
  type Lookups,
  owns,
  type Watch,
  watches,
} from '@tutti/runtime';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { type Operation, Operations } from '../api/operation.ts';
import { RuntimeTasks } from '../api/task.ts';
import { keysOf } from '../family/keys.ts';
import { isExecuting } from '../family/lifecycle.ts';
import { operationReference } from '../group/parent.ts';
import { STEP_FINALIZER } from './blueprint.ts';
import { UID_LABEL } from './naming.ts';

/** By the key whose reconcile removes the finalizer. No Operation of that name need exist any more. */
export const heldGroupsByKeeper: Index<Group> = (group) =>
  hasFinalizer(group, STEP_FINALIZER) ? [operationReference(group)?.name ?? group.metadata.name] : [];

export const orphansByUidLabel: Index<Group> = (group) =>
  controllerOf(group) ? [] : [group.metadata.labels?.[UID_LABEL] ?? []].flat();

const byStage: Index<Operation> = (operation) => {
  if (operation.status?.completionTime) return [];
  return isDeleting(operation) ? ['deleting'] : [operation.status?.plan ? 'planned' : 'unplanned'];
};

function inStage(lookups: Lookups, ...stages: string[]): Operation[] {
  return stages.flatMap((stage) => lookups.cache(Operations).lookup(byStage, stage));
}

function concernedWithGroup(group: Group, lookups: Lookups): ObjectKey[] {
  const { name, labels } = group.metadata;
  const concerned = inStage(lookups, 'planned').filter(
    ({ status }) =>
      status?.uidLabel === labels?.[UID_LABEL] || status?.plan?.some((step) => step.group === name),
  );
  return [...heldGroupsByKeeper(group).map((keeper) => ({ name: keeper })), ...keysOf(concerned)];
}

const plannedFrom = ({ metadata, status }: Node): unknown => [
  metadata.labels,
  status?.nodeInfo?.kubeletVersion,
];

export const operationWatches: Watch[] = [
  owns(RuntimeTaskGroups, { wakes: concernedWithGroup }),
  // One that starts or ends takes or frees nodes.
  watches(Operations, {
    changed: (previous, current) => !isDeepStrictEqual(byStage(previous), byStage(current)),
    wakes: (_operation, lookups) => keysOf(inStage(lookups, 'unplanned')),
  }),
  watches(RuntimeTasks, {
    changed: (previous, current) => isExecuting(previous) !== isExecuting(current),
    wakes: (_task, lookups) => keysOf(inStage(lookups, 'deleting')),
  }),
  watches(Nodes, {
    changed: (previous, current) => !isDeepStrictEqual(plannedFrom(previous), plannedFrom(current)),
    wakes: (_node, lookups) => keysOf(inStage(lookups, 'unplanned')),
  }),
  watches(Nodes, {
    changed: () => false,
    wakes: (_node, lookups) => keysOf(inStage(lookups, 'planned', 'deleting')),
  }),
];
