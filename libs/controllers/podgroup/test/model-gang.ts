import type { Node, Pod, PodSpec } from '@tutti/kube';
import type { Candidate } from '../src/queue/verdict.ts';
import type { ShapeLookups } from '../src/scale-up/shapes.ts';
import { ModelCluster, modelPod } from './model-cluster.ts';

/** Members of the group `train`, each with a label of its own as in an indexed Job. */
export function modelMembers(count: number, spec: Partial<PodSpec> = {}, role = 'worker'): Pod[] {
  return Array.from({ length: count }, (_, index) =>
    modelPod(`${role}-${index}`, { cpu: 1 }, spec, { labels: { app: 'train', role, index: String(index) } }),
  );
}

export function modelGang(members: readonly Pod[], more: Partial<Candidate> = {}): Candidate {
  return {
    id: 'podgroup:default/train',
    gang: 'train',
    group: { namespace: 'default', name: 'train', uid: 'train' },
    priority: 0,
    arrival: 0,
    members,
    required: members.length,
    bound: [],
    minResources: {},
    ...more,
  };
}

export function modelLookups(nodes: readonly Node[] = []): ShapeLookups {
  return {
    nodes: new ModelCluster(nodes).view().nodes,
    labelsOfNamespace: () => ({}),
    volumeTermsOf: () => [],
  };
}
