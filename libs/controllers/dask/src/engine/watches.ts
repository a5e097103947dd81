import {
  compileSelector,
  Deployments,
  type KubeObject,
  type Labels,
  type LabelSelector,
  type ObjectKey,
  type Pod,
  PodDisruptionBudgets,
  Pods,
  ReplicaSets,
  Services,
  StatefulSets,
} from '@tutti/kube';
import {
  allow,
  budgetWatches,
  goingNodeWatch,
  owns,
  type Permission,
  type Watch,
  watches,
} from '@tutti/runtime';
import { isMadeByTutti } from './drains/budgets.ts';
import { PodGroups } from './gang.ts';
import { ControllerRevisions } from './restored-templates.ts';

/** Finds an API's children by their labels, since many are not owned directly, or not yet. */
export interface ChildLabels {
  selector: LabelSelector;
  /** The cluster that a child belongs to. */
  mapToRequests(this: void, child: KubeObject): ObjectKey[];
}

/** The children are the objects that name their cluster in the label `key`, and have the labels `others`. */
export function labelledBy(key: string, others?: Labels): ChildLabels {
  return {
    selector: { matchLabels: others, matchExpressions: [{ key, operator: 'Exists' }] },
    mapToRequests: ({ metadata: { namespace, labels } }) => {
      const name = labels?.[key];
      return name ? [{ namespace, name }] : [];
    },
  };
}

/** What the engine reads when it runs with `SchedulerDeployment` and `PlainPods`. */
export function deploymentWatches(children: ChildLabels): Watch[] {
  return [...commonWatches(children), owns(Deployments, children), watches(ReplicaSets, children)];
}

/** What it reads with `SchedulerStatefulSet` and `WorkerStatefulSet`. */
export function statefulSetWatches(children: ChildLabels): Watch[] {
  return [...commonWatches(children), owns(StatefulSets, children)];
}

function commonWatches(children: ChildLabels): Watch[] {
  const selector = compileSelector(children.selector);
  const clustersOf = (pods: Pod[]): ObjectKey[] =>
    pods.filter((pod) => selector.matches(pod.metadata.labels)).flatMap(children.mapToRequests);
  return [
    owns(Services, children),
    owns(Pods, children),
    ...budgetWatches({ own: children, isMadeByTutti, ownersOf: clustersOf }),
    goingNodeWatch(clustersOf),
  ];
}

// Clusters that enforce owner permissions ask for `delete` to adopt an orphan.
const COMMON_PERMISSIONS = [
  allow(Services, ['create', 'patch', 'delete']),
  allow(PodDisruptionBudgets, ['create', 'patch', 'delete']),
  allow(PodGroups, ['get', 'create', 'patch', 'delete']),
];

/** Beside these, an adaptive group needs `patch` on its owner's `scale`. */
export const DEPLOYMENT_PERMISSIONS: readonly Permission[] = [
  ...COMMON_PERMISSIONS,
  allow(Deployments, ['create', 'patch', 'delete']),
  allow(Pods, ['create', 'patch', 'delete']),
];

export const STATEFUL_SET_PERMISSIONS: readonly Permission[] = [
  ...COMMON_PERMISSIONS,
  allow(StatefulSets, ['create', 'patch', 'delete']),
  // For the template of a restored scheduler's pod.
  allow(ControllerRevisions, ['get']),
  // `create` is for a dry run, which shows why a StatefulSet's pod is refused.
  allow(Pods, ['create', 'patch', 'delete']),
];
