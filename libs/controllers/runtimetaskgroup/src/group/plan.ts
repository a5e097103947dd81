import { formatTime, isDeleting, type KubeObject } from '@tutti/kube';
import { type ConditionUpdate, isControlledBy, Problem, type StatusFields } from '@tutti/runtime';
import type { ExecutionMode } from '../api/common.ts';
import type { Group, NodeRecord } from '../api/group.ts';
import type { Operation } from '../api/operation.ts';
import type { Task } from '../api/task.ts';
import { phaseOf } from '../family/lifecycle.ts';
import { type Blueprint, blueprintOf, taskName } from './blueprint.ts';
import { selectNodes } from './node-selection.ts';
import { inherit } from './parent.ts';
import { conditionsOf, countersOf, errorOf, type Standing } from './report.ts';
import { isRecovering, type Slot, slotsOf } from './slots.ts';

/** Keeps a pass well inside its deadline. Its status write brings on the next. */
const MAX_CREATIONS_PER_PASS = 50;

/** All that is known about a group that is neither completed nor being deleted. */
export interface Observation {
  group: Group;
  operation?: Operation;
  /** To choose from, until the choice is stored. */
  nodes: readonly KubeObject[];
  /** The stored nodes that have left the cluster. */
  lostNodes: ReadonlySet<string>;
  tasks: readonly Task[];
  /** A write of this pass that the API server refused. */
  refusal?: Problem;
  now: Date;
}

export interface Plan {
  blueprint?: Blueprint;
  mode?: ExecutionMode;
  adopt: Task[];
  /** The nodes to make a task for. The stored status already holds the intent for each. */
  create: string[];
  /** Unstarted tasks of lost nodes. Left alone, they would start out of turn if the node came back. */
  withdraw: Task[];
  status: StatusFields<Group>;
  conditions: ConditionUpdate[];
}

export function planGroup(observation: Observation): Plan {
  const { group, operation, nodes, lostNodes, tasks, refusal, now } = observation;
  const stored = group.status ?? {};
  const read = blueprintOf(group);
  const blueprint = read instanceof Problem ? undefined : read;
  const { mode, paused, orphaned, ...parent } = inherit(group, operation);
  const fault = read instanceof Problem ? read : parent.fault;

  const records = stored.progress ?? (blueprint ? selectNodes(blueprint, nodes) : []);
  const mayAdopt = !fault && !orphaned && records.length > 0;
  const slots =
    blueprint || stored.progress
      ? slotsOf({ group, blueprint, mode, mayAdopt, records, tasks, lostNodes })
      : [];
  const standing: Standing = { slots, mode, paused, operation: parent.operation, fault, orphaned, refusal };
  const error = errorOf(standing);

  const startTime = stored.startTime ?? (mayAdopt && !error && !refusal ? formatTime(now) : undefined);
  // From the first task on, there is something to remember, even for a group that cannot start.
  const hasTasks = slots.some(({ record }) => record && record.state !== 'Waiting');
  const isFixed = records.length > 0 && (startTime ?? stored.progress ?? hasTasks);
  const isDone =
    stored.progress !== undefined &&
    startTime !== undefined &&
    !error &&
    !refusal &&
    slots.every(({ state }) => state === 'succeeded' || state === 'lost');

  const mayLaunch = mayAdopt && !paused && !refusal && stored.progress !== undefined;
  const launching = new Set(blueprint && mayLaunch ? nextInTurn(blueprint, slots) : []);
  const intended = new Set(records.filter(({ state }) => state === 'Creating').map(({ node }) => node));
  const progress: NodeRecord[] = [];
  for (const { node, record } of slots)
    if (record)
      progress.push(
        launching.has(node) ? { ...record, state: 'Creating', task: taskName(group, node) } : record,
      );

  const status = {
    ...countersOf(slots),
    ...error,
    paused: paused && !isDone ? true : undefined,
    startTime,
    completionTime: isDone ? formatTime(now) : undefined,
    executionMode: stored.executionMode ?? mode,
    operation: parent.operation,
    ...(isFixed && { progress, signature: stored.signature ?? blueprint?.signature }),
  };
  const withTasks = slots.filter(({ task, adopt }) => task ?? adopt);
  return {
    blueprint,
    mode,
    adopt: withTasks.flatMap(({ adopt }) => adopt ?? []),
    create: [...launching].filter((node) => intended.has(node)),
    withdraw: withTasks.flatMap(({ state, record, task }) =>
      state === 'lost' &&
      record?.state === 'Pending' &&
      task &&
      isControlledBy(task, group) &&
      !isDeleting(task)
        ? [task]
        : [],
    ),
    status: { ...status, phase: phaseOf({ ...group, status }) },
    conditions: conditionsOf(standing, isDone),
  };
}

/** The nodes whose turn it is. Nobody's, after a failure or while anything is amiss. */
function nextInTurn({ spec }: Blueprint, slots: readonly Slot[]): string[] {
  const isAmiss = ({ state, task }: Slot): boolean =>
    state === 'failed' ||
    state === 'invalid' ||
    (state !== 'lost' && task !== undefined && isRecovering(task));
  if (slots.some(isAmiss)) return [];

  const busy = slots.filter(({ state }) => state === 'pending' || state === 'running');
  const limit = spec.createStrategy === 'Parallel' ? (spec.maxParallel ?? Infinity) : 1;
  // Upgraded side by side, each control-plane node may leave the add-ons to another, and none does them.
  const upgrades = spec.template.spec.commands.some(
    (command) => command.kubeadmUpgradeApply ?? command.kubeadmUpgradeNode,
  );
  const goesAlone = ({ record }: Slot): boolean => upgrades && record?.controlPlane === true;
  const missing = slots.filter(({ state }) => state === 'missing');
  const loner = [...busy, ...missing].find(goesAlone);
  return missing
    .filter((slot) => !goesAlone(slot) || slot === loner)
    .slice(0, Math.max(0, Math.min(limit - busy.length, MAX_CREATIONS_PER_PASS)))
    .map(({ node }) => node);
}
