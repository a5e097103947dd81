import { DaemonSets, Deployments, Nodes, PodDisruptionBudgets, Pods } from '@tutti/kube';
import { allow, asReconciler, type ControllerDescriptor, type Feature } from '@tutti/runtime';
import { RuntimeTaskGroups } from './api/group.ts';
import { Operations } from './api/operation.ts';
import { RuntimeTasks } from './api/task.ts';
import { GroupReconciler } from './group/reconciler.ts';
import { ClusterHealth } from './health/cluster-health.ts';
import { SYSTEM_NAMESPACE } from './health/system-pods.ts';
import { kindMetrics, TaskMetrics } from './metrics.ts';
import { OperationReconciler } from './operation/reconciler.ts';
import { AGENT_NAMESPACE, ALLOWED_COMMANDS, MIRROR } from './settings.ts';
import { AgentTaskReconciler, TaskReconciler } from './task/reconciler.ts';
import { TAKEOVER } from './takeover.ts';
import { agentPodWatch, groupWatches, operationWatches, taskWatches } from './watches.ts';
import { READY_CLASSES } from './reasons/classes.ts';

export { ALLOWED_COMMANDS, MIRROR };

const tasks = { name: 'runtimetaskgroup_task', for: RuntimeTasks, eventSource: 'runtime-task-controller' };

/** The chart also lets the manager read the template, and create and delete pods, in the agent's namespace. */
const agent: Feature = {
  name: 'agent',
  description:
    "Runs each task's commands on its node, in an agent pod. It needs the PodTemplate and roles that " +
    'the chart installs with agent.enabled.',
  enabledByDefault: false,
  // It takes the place of the controller's own, which has the same name.
  reconcilers: [
    {
      ...tasks,
      watches: [...taskWatches, agentPodWatch],
      reconciler: asReconciler(RuntimeTasks, AgentTaskReconciler),
    },
  ],
  permissions: [
    allow(Nodes, ['patch']),
    allow(Pods, ['create'], { subresource: 'eviction' }),
    allow(PodDisruptionBudgets, ['list']),
    ...[Deployments, DaemonSets].map((kind) => allow(kind, ['list'], { namespace: SYSTEM_NAMESPACE })),
  ],
  services: [ClusterHealth],
};

export const runtimetaskgroup: ControllerDescriptor = {
  name: 'runtimetaskgroup',
  description: 'Renews certificates and upgrades nodes of a kubeadm cluster, running no command twice',
  kinds: [Operations, RuntimeTaskGroups, RuntimeTasks],
  reconcilers: [
    {
      name: 'runtimetaskgroup',
      for: RuntimeTaskGroups,
      watches: groupWatches,
      reconciler: asReconciler(RuntimeTaskGroups, GroupReconciler),
    },
    { ...tasks, watches: taskWatches, reconciler: asReconciler(RuntimeTasks, TaskReconciler) },
    {
      name: 'runtimetaskgroup_operation',
      for: Operations,
      watches: operationWatches,
      reconciler: asReconciler(Operations, OperationReconciler),
      eventSource: 'operation-controller',
    },
  ],
  permissions: [
    allow(Operations, ['patch']),
    // Where owner permissions are enforced, adoption and release take the right to delete.
    allow(RuntimeTaskGroups, ['create', 'patch', 'delete']),
    allow(RuntimeTasks, ['create', 'patch', 'delete']),
  ],
  services: [TaskMetrics],
  metrics: kindMetrics,
  eventSource: 'runtime-taskgroup-controller',
  takeover: TAKEOVER,
  features: [agent],
  settings: [AGENT_NAMESPACE, ALLOWED_COMMANDS, MIRROR],
  readyClasses: READY_CLASSES,
};

export { RUNTIMETASKGROUP_REASONS } from './reasons/index.ts';
