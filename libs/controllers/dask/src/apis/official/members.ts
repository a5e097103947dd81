import { isDeleting, keyOf, type KubeObject, type ObjectKey } from '@tutti/kube';
import { byName, controllerOf, type Index, Problem, readSpec, refersTo } from '@tutti/runtime';
import type { Adaptive } from '../../engine/model.ts';
import { MAX_REPLICAS, MINIMUM_WITHIN_MAXIMUM } from '../fields.ts';
import { type Autoscaler, Autoscalers, type Group, type OfficialCluster, OfficialClusters } from './kinds.ts';
import { defaultGroupOf } from './translate.ts';

/** What joins a cluster by naming it in `spec.cluster`. */
export type Member = Group | Autoscaler;

export function clusterKeysOf({ metadata: { namespace }, spec }: Member): ObjectKey[] {
  return spec?.cluster ? [{ namespace, name: spec.cluster }] : [];
}

export const byCluster: Index<Member> = (member) => clusterKeysOf(member).map(keyOf);

/** Whether a DaskCluster that is going or gone owns it, so that it is about to be deleted too. */
export function isLeftBehind(member: Member, cluster: OfficialCluster | undefined): boolean {
  const controller = controllerOf(member);
  if (!controller || !refersTo(controller, OfficialClusters) || controller.name !== member.spec?.cluster)
    return false;
  return !cluster || isDeleting(cluster) || controller.uid !== cluster.metadata.uid;
}

export function oldestFirst(a: KubeObject, b: KubeObject): number {
  return Date.parse(a.metadata.creationTimestamp) - Date.parse(b.metadata.creationTimestamp) || byName(a, b);
}

export interface Assignment {
  group: string;
  adaptive: Adaptive;
}

/** The group that each autoscaler scales, or why it scales none. `groups` are those that can be scaled. */
export function assign(
  cluster: OfficialCluster,
  autoscalers: readonly Autoscaler[],
  groups: ReadonlySet<string>,
): Map<Autoscaler, Assignment | Problem> {
  const winners = new Map<string, string>();
  const assignmentOf = (autoscaler: Autoscaler): Assignment | Problem => {
    const spec = readSpec(Autoscalers, autoscaler);
    if (spec instanceof Problem) return spec;
    const { workerGroup: group = defaultGroupOf(cluster), minimum, maximum = MAX_REPLICAS } = spec;
    if (minimum > maximum) return new Problem('InvalidSpec', MINIMUM_WITHIN_MAXIMUM.message);
    if (!groups.has(group)) {
      const message = `DaskCluster ${spec.cluster} has no usable DaskWorkerGroup named ${group}`;
      return new Problem('GroupNotFound', message);
    }
    const winner = winners.get(group);
    if (winner) {
      const message = `DaskAutoscaler ${winner} is older and scales DaskWorkerGroup ${group}, so this one does nothing`;
      return new Problem('Superseded', message);
    }
    winners.set(group, autoscaler.metadata.name);
    const { cooldownSeconds } = spec;
    return { group, adaptive: { minimum, maximum: Math.min(maximum, MAX_REPLICAS), cooldownSeconds } };
  };
  return new Map([...autoscalers].sort(oldestFirst).map((each) => [each, assignmentOf(each)]));
}

export type Assignments = ReadonlyMap<Autoscaler, Assignment | Problem>;

export function scalerOf(
  group: Group,
  assignments: Assignments,
): (Assignment & { autoscaler: Autoscaler }) | undefined {
  for (const [autoscaler, assignment] of assignments)
    if (!(assignment instanceof Problem) && assignment.group === group.metadata.name)
      return { ...assignment, autoscaler };
  return undefined;
}
