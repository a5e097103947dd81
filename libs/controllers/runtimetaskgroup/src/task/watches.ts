import { isDeepStrictEqual } from 'node:util';
import { AGENT_LABEL } from '@tutti/agent';
import { type Node, Nodes, Pods } from '@tutti/kube';
import {
  findCondition,
  type Index,
  isMerelyReworded,
  type Lookups,
  type Watch,
  watches,
} from '@tutti/runtime';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { Operations } from '../api/operation.ts';
import { RuntimeTasks, type Task } from '../api/task.ts';
import { keysOf } from '../family/keys.ts';
import { nodeOf } from '../group/slots.ts';
import { turnOf } from '../operation/steps.ts';
import { taskNameOf } from './agent-pods.ts';

const unfinishedByNode: Index<Task> = (task) => (task.status?.completionTime ? [] : [nodeOf(task)]);
const byReason: Index<Task> = ({ status }) => [findCondition(status?.conditions, 'Ready')?.reason ?? ''];

const tasksOn = (node: string, lookups: Lookups): Task[] =>
  lookups.cache(RuntimeTasks).lookup(unfinishedByNode, node);
const lockedOut = (lookups: Lookups): Task[] =>
  lookups.cache(RuntimeTasks).lookup(byReason, 'WaitingForNode');

function tasksOf(group: Group, lookups: Lookups): Task[] {
  return lookups
    .cache(RuntimeTasks)
    .ownedBy(group)
    .filter(({ status }) => !status?.completionTime);
}

function healthOf({ status }: Node): unknown {
  return [findCondition(status?.conditions, 'Ready')?.status, status?.nodeInfo?.kubeletVersion];
}

export const taskWatches: Watch[] = [
  watches(RuntimeTasks, {
    changed: (previous, current) =>
      !isDeepStrictEqual(previous.status?.locks, current.status?.locks) ||
      (previous.status?.attempt !== undefined && !current.status?.attempt),
    wakes: ({ status }, lookups) => (status?.locks ? keysOf(lockedOut(lookups)) : []),
  }),
  watches(RuntimeTaskGroups, {
    // A group repeats its task's message, so a refusal whose text varies would go round without a pause.
    changed: (previous, current) => !isMerelyReworded(previous, current),
    wakes: (group, lookups) => keysOf(tasksOf(group, lookups)),
  }),
  watches(Operations, {
    changed: (previous, current) =>
      turnOf(previous.status?.plan)?.groupUid !== turnOf(current.status?.plan)?.groupUid ||
      !isDeepStrictEqual(
        { ...previous.metadata, resourceVersion: '' },
        { ...current.metadata, resourceVersion: '' },
      ),
    wakes: (operation, lookups) =>
      keysOf(
        lookups
          .cache(RuntimeTaskGroups)
          .ownedBy(operation)
          .flatMap((group) => tasksOf(group, lookups)),
      ),
  }),
  watches(Nodes, {
    changed: (previous, current) => !isDeepStrictEqual(healthOf(previous), healthOf(current)),
    wakes: ({ metadata }, lookups) => {
      const tasks = tasksOn(metadata.name, lookups);
      return keysOf(tasks.some(({ status }) => status?.locks) ? [...tasks, ...lockedOut(lookups)] : tasks);
    },
  }),
];

export const agentPodWatch: Watch = watches(Pods, {
  selector: { matchExpressions: [{ key: AGENT_LABEL, operator: 'Exists' }] },
  wakes: (pod, lookups) => [
    { name: taskNameOf(pod) ?? pod.metadata.name },
    ...keysOf(tasksOn(pod.spec.nodeName ?? '', lookups)),
  ],
});
