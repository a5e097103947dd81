import { isDeepStrictEqual } from 'node:util';
import { type KubeObject, Nodes, type ObjectKey } from '@tutti/kube';
import {
  controllerOf,
  hasFinalizer,
  type Index,
  isMerelyReworded,
  type Lookups,
  owns,
  Problem,
  refersTo,
  type Watch,
  watches,
} from '@tutti/runtime';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { Operations } from '../api/operation.ts';
import { RuntimeTasks, type Task } from '../api/task.ts';
import { FINALIZER } from '../family/finalizer.ts';
import { keysOf } from '../family/keys.ts';
import { GROUP_ANNOTATION } from '../family/mode.ts';
import { blueprintOf } from './blueprint.ts';
import { nodeOf } from './slots.ts';

/** The key whose reconcile removes a task's finalizer. No group of that name need exist any more. */
function keeperOf(task: Task): string {
  const { name, annotations } = task.metadata;
  const owner = controllerOf(task);
  return owner && refersTo(owner, RuntimeTaskGroups) ? owner.name : (annotations?.[GROUP_ANNOTATION] ?? name);
}

export const heldTasksByKeeper: Index<Task> = (task) =>
  hasFinalizer(task, FINALIZER) ? [keeperOf(task)] : [];
const heldTasksByNode: Index<Task> = (task) => (hasFinalizer(task, FINALIZER) ? [nodeOf(task)] : []);

export const ORPHANS = 'orphans';
export const orphanedTasks: Index<Task> = (task) => (controllerOf(task) ? [] : [ORPHANS]);

const groupsByStage: Index<Group> = ({ status }) =>
  status?.completionTime ? [] : [status?.progress ? 'started' : 'choosing'];

const groupsByTaskName: Index<Group> = ({ status }) =>
  (status?.progress ?? []).map(({ task }) => task).filter((task) => task !== undefined);

/** Not an index: that would be rebuilt with each of a group's status writes, and nodes seldom come or go. */
function withWorkLeftOn(name: string, groups: Group[]): Group[] {
  return groups.filter(({ status }) =>
    status?.progress?.some(({ node, state }) => node === name && state !== 'Succeeded'),
  );
}

function selecting(groups: Group[], by: 'selector' | 'nodeSelector', { metadata }: KubeObject): Group[] {
  return groups.filter((group) => {
    const blueprint = blueprintOf(group);
    return !(blueprint instanceof Problem) && blueprint[by].matches(metadata.labels);
  });
}

function concernedWithTask(task: Task, lookups: Lookups): ObjectKey[] {
  const groups = lookups.cache(RuntimeTaskGroups);
  const adopters = controllerOf(task)
    ? []
    : ['choosing', 'started'].flatMap((stage) => groups.lookup(groupsByStage, stage));
  return [
    ...heldTasksByKeeper(task).map((name) => ({ name })),
    ...keysOf(groups.lookup(groupsByTaskName, task.metadata.name)),
    ...keysOf(selecting(adopters, 'selector', task)),
  ];
}

export const groupWatches: Watch[] = [
  owns(RuntimeTasks, { wakes: concernedWithTask }),
  watches(Operations, {
    // An Operation repeats its group's message, so a refusal whose text varies would go round without a pause.
    changed: (previous, current) => !isMerelyReworded(previous, current),
    wakes: (operation, lookups) => keysOf(lookups.cache(RuntimeTaskGroups).ownedBy(operation)),
  }),
  // A node's labels matter until a group has chosen its nodes...
  watches(Nodes, {
    changed: (previous, current) => !isDeepStrictEqual(previous.metadata.labels, current.metadata.labels),
    wakes: (node, lookups) =>
      keysOf(
        selecting(lookups.cache(RuntimeTaskGroups).lookup(groupsByStage, 'choosing'), 'nodeSelector', node),
      ),
  }),
  // ...and after that, only whether it exists.
  watches(Nodes, {
    changed: () => false,
    wakes: ({ metadata: { name } }, lookups) => [
      ...keysOf(withWorkLeftOn(name, lookups.cache(RuntimeTaskGroups).lookup(groupsByStage, 'started'))),
      ...lookups
        .cache(RuntimeTasks)
        .lookup(heldTasksByNode, name)
        .map((task) => ({ name: keeperOf(task) })),
    ],
  }),
];
