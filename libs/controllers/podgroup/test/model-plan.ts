import type { Labels, Node, Pod, PodSpec } from '@tutti/kube';
import type { ClaimFilter } from '../src/placement/claim-filter.ts';
import { plan } from '../src/placement/plan.ts';
import type { PlacementRequest } from '../src/placement/request.ts';
import { HOSTNAME, ModelCluster, modelNode, modelPod } from './model-cluster.ts';

export const GPU = 'nvidia.com/gpu';
export const OURS = { matchLabels: { gang: 'g' } };

export const gang = (
  size: number,
  requests: Record<string, number>,
  spec: Partial<PodSpec> = {},
  role = 'm',
): Pod[] =>
  Array.from({ length: size }, (_, index) =>
    modelPod(`${role}${index}`, requests, spec, { labels: { gang: 'g', index: String(index) } }),
  );
export const requestOf = (members: Pod[], more: Partial<PlacementRequest> = {}): PlacementRequest => ({
  members,
  required: members.length,
  bound: [],
  minResources: {},
  ...more,
});
export const gpuNode = (name: string, gpus: number, labels?: Labels, spec?: Node['spec']) =>
  modelNode(name, { cpu: 64, [GPU]: gpus }, labels, spec);
export const apart = (term: object = { labelSelector: OURS }): Partial<PodSpec> => ({
  affinity: {
    podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: HOSTNAME, ...term }] },
  },
});
export const near = (topologyKey: string, labelSelector: object = OURS): Partial<PodSpec> => ({
  affinity: {
    podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey, labelSelector }] },
  },
});
export const spread = (topologyKey: string, more: object = {}): Partial<PodSpec> => ({
  topologySpreadConstraints: [
    { topologyKey, maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', labelSelector: OURS, ...more },
  ],
});

/** The members' nodes in their order, or the message. */
export function outcome(
  cluster: ModelCluster | Node[],
  members: Pod[],
  more?: Partial<PlacementRequest>,
  filters: ClaimFilter[] = [],
): string {
  const model = Array.isArray(cluster) ? new ModelCluster(cluster) : cluster;
  const result = plan(requestOf(members, more), model.view(), filters);
  return result.fits
    ? members.map(({ metadata }) => result.nodes.get(metadata.uid) ?? '-').join('')
    : result.message;
}
