import { allow, type ControllerDescriptor } from '@tutti/runtime';
import { RuntimeTaskGroups } from './api/group.ts';
import { Operations } from './api/operation.ts';
import { RuntimeTasks } from './api/task.ts';
import { GroupReconciler } from './group/reconciler.ts';
import { groupWatches } from './group/watches.ts';
import { kindMetrics, TaskMetrics } from './metrics.ts';

export const runtimetaskgroup: ControllerDescriptor = {
  name: 'runtimetaskgroup',
  description: 'Creates and tracks the node tasks of a RuntimeTaskGroup',
  kinds: [Operations, RuntimeTaskGroups, RuntimeTasks],
  reconcilers: [
    { name: 'runtimetaskgroup', for: RuntimeTaskGroups, watches: groupWatches, reconciler: GroupReconciler },
  ],
  permissions: [allow(RuntimeTaskGroups, ['patch']), allow(RuntimeTasks, ['create', 'patch', 'delete'])],
  services: [TaskMetrics],
  metrics: kindMetrics,
  eventSource: 'runtime-taskgroup-controller',
};
