import { CORDON, type Labels, type Node, type Taint } from '@tutti/kube';
import { type ResourceList, resourcesOf } from './resources.ts';

export const HOSTNAME = 'kubernetes.io/hostname';

/** What decides whether a pod may go to a node at all. */
export interface NodeInfo {
  name: string;
  labels: Labels;
  /** Those that keep pods away, a cordon among them. */
  taints: Taint[];
}

/** All that is kept of a Node, whose list of images alone is far larger. */
export interface AllocatableNode extends NodeInfo {
  allocatable: ResourceList;
  /** Those with the effect `PreferNoSchedule`. */
  softTaints?: Taint[];
}

export function nodeInfoOf(node: Node): NodeInfo {
  const { name, labels = {} } = node.metadata;
  const taints = taintsOf(node).filter((taint) => !isSoft(taint));
  return { name, labels, taints: node.spec?.unschedulable ? [...taints, CORDON] : taints };
}

export function allocatableNodeOf(node: Node): AllocatableNode {
  return {
    ...nodeInfoOf(node),
    allocatable: resourcesOf(node.status?.allocatable),
    softTaints: taintsOf(node).filter(isSoft),
  };
}

function taintsOf({ spec }: Node): Taint[] {
  return (spec?.taints ?? []).map(({ key, value, effect }) => ({ key, value, effect }));
}

function isSoft({ effect }: Taint): boolean {
  return effect === 'PreferNoSchedule';
}
