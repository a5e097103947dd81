import type { Pod } from '@tutti/kube';
import type { ClusterView } from '../cluster/view.ts';
import type { ClaimFilter } from '../placement/claim-filter.ts';
import { plan } from '../placement/plan.ts';
import type { Placement, PlacementRequest, Shortfall } from '../placement/request.ts';
import { verify } from '../placement/verify.ts';
import type { NoPreemption, PreemptionPlan } from '../preemption/result.ts';
import type { TargetLookups } from '../preemption/targets-among.ts';
import type { Candidate, Nodes } from './verdict.ts';

export interface Placer {
  plan(request: PlacementRequest, view: ClusterView): Placement | Shortfall;
  verify(request: PlacementRequest, nodes: Nodes, view: ClusterView): Placement | undefined;
}

/** The questions that the queue asks about a gang. None of them changes anything. */
export interface Planner extends Pick<TargetLookups, 'gangsBeside'> {
  now: Placer;
  /** For a view that leaves out pods which are going to end, and whose devices are then free. */
  later: Placer;
  preempt(candidate: Candidate, view: ClusterView): PreemptionPlan | NoPreemption;
  /** Whether devices may serve some of a pod's requests, so that the nodes' allocatable does not tell. */
  mayUseDevices(pod: Pod, view: ClusterView): boolean;
}

export function placerWith(filters: readonly ClaimFilter[]): Placer {
  return {
    plan: (request, view) => plan(request, view, filters),
    verify: (request, nodes, view) => verify(request, nodes, view, filters),
  };
}

/** The planner keeps a member on its nominated node if it can. This tells it of nodes that the pods do not show. */
export function preferring(candidate: Candidate, nodes: Nodes | undefined): Candidate {
  const members = candidate.members.map((pod) => {
    const nominatedNodeName = nodes?.get(pod.metadata.uid);
    const isShown = nominatedNodeName === pod.status?.nominatedNodeName;
    return isShown ? pod : { ...pod, status: { ...pod.status, nominatedNodeName } };
  });
  return { ...candidate, members };
}
