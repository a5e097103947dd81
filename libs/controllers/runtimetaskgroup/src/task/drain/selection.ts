import { compileSelector, keyOf, type Labels, type Node, type Pod, toleratesCordon } from '@tutti/kube';
import { controllerOf, findCondition, isPodFinished } from '@tutti/runtime';

export interface DrainScene {
  pods: readonly Pod[];
  /** When the drain began. */
  since: string;
  /** Pods with no controller may go too, and are then gone for good. */
  force: boolean;
  /** Where the manager's own pods are. */
  self?: { namespace: string; labels: Labels };
  /** Those that are not being drained. */
  otherNodes: readonly Node[];
}

export interface Selection {
  /** All that has to be gone before the drain is over. */
  leaving: Pod[];
  /** Those to evict now. The manager's own go last, so that one hand-over is enough. */
  evict: Pod[];
  /** Those that keep the drain from starting. */
  unmanaged: Pod[];
}

export function selectPods({ pods, since, force, self, otherNodes }: DrainScene): Selection {
  const ownLabels = compileSelector({ matchLabels: self?.labels });
  const isManager = ({ metadata }: Pod): boolean =>
    self !== undefined && metadata.namespace === self.namespace && ownLabels.matches(metadata.labels);
  const stays = (pod: Pod): boolean =>
    isPodFinished(pod) ||
    // A static pod's mirror and the agent belong to the node.
    ['DaemonSet', 'Node'].includes(controllerOf(pod)?.kind ?? '') ||
    pod.metadata.annotations?.['kubernetes.io/config.mirror'] !== undefined ||
    // It came in spite of the cordon, and would come again.
    (Date.parse(pod.metadata.creationTimestamp) >= Date.parse(since) && toleratesCordon(pod.spec)) ||
    // Nothing would be left to undo the cordon.
    (isManager(pod) && !otherNodes.some((node) => surelyTakes(node, pod)));

  const leaving = pods
    .filter((pod) => !stays(pod))
    .sort((a, b) => (keyOf(a.metadata) < keyOf(b.metadata) ? -1 : 1));
  const others = leaving.filter((pod) => !isManager(pod));
  return {
    leaving,
    evict: (others.length > 0 ? others : leaving).filter(({ metadata }) => !metadata.deletionTimestamp),
    unmanaged: force ? [] : leaving.filter((pod) => !controllerOf(pod) && !pod.metadata.deletionTimestamp),
  };
}

/** In doubt it says no, which only leaves the manager running where it is. */
function surelyTakes({ metadata: { labels }, spec, status }: Node, pod: Pod): boolean {
  const { nodeSelector, affinity, topologySpreadConstraints = [] } = pod.spec;
  const hasHardRules =
    Object.values(affinity ?? {}).some(
      (rules) => 'requiredDuringSchedulingIgnoredDuringExecution' in rules,
    ) || topologySpreadConstraints.some(({ whenUnsatisfiable }) => whenUnsatisfiable === 'DoNotSchedule');
  return (
    !hasHardRules &&
    compileSelector({ matchLabels: { 'kubernetes.io/os': 'linux', ...nodeSelector } }).matches(labels) &&
    !spec?.unschedulable &&
    !spec?.taints?.some(({ effect }) => effect !== 'PreferNoSchedule') &&
    findCondition(status?.conditions, 'Ready')?.status === 'True'
  );
}
