import type { KubeObject } from '@tutti/kube';
import type { NodeRecord } from '../api/group.ts';
import type { Blueprint } from './blueprint.ts';

const CONTROL_PLANE_LABELS = ['node-role.kubernetes.io/control-plane', 'node-role.kubernetes.io/master'];

export function isControlPlane({ metadata: { labels = {} } }: KubeObject): boolean {
  return CONTROL_PLANE_LABELS.some((label) => label in labels);
}

/** The first record of each node that the group selects, in name order. */
export function selectNodes(
  { spec, nodeSelector }: Pick<Blueprint, 'spec' | 'nodeSelector'>,
  nodes: readonly KubeObject[],
): NodeRecord[] {
  const named = spec.nodeNames && new Set(spec.nodeNames);
  const selected = nodes
    .filter(({ metadata }) => nodeSelector.matches(metadata.labels) && (named?.has(metadata.name) ?? true))
    .map((node) => ({
      node: node.metadata.name,
      state: 'Waiting',
      ...(isControlPlane(node) && { controlPlane: true }),
    }))
    .sort((a, b) => (a.node < b.node ? -1 : 1));
  if (spec.nodeFilter === 'All') return selected;
  return spec.nodeFilter === 'Head' ? selected.slice(0, 1) : selected.slice(1);
}
