import type { ClusterChange, ClusterView } from '../cluster/view.ts';
import type { Nodes, Victim } from '../queue/verdict.ts';

/** The gang fits on `nodes` once some pods have gone. With no victims and nothing to await, it can be released. */
export interface PreemptionPlan {
  fits: true;
  nodes: Nodes;
  unjudged: readonly string[];
  /**
   * For Tutti to evict. None of them is terminating. In namespaces that Tutti only reads, the scheduler evicts for the
   * members once they are released.
   */
  victims: readonly Victim[];
  /** It needs the room of pods that are terminating. */
  awaitsTermination: boolean;
}

export interface NoPreemption {
  fits: false;
  /**
   * Cheap, and false only if the change cannot make preemption help. It adds to the hint of the gang's own
   * shortfall. `cluster` is as the view that was planned on would be after the change.
   */
  isEasedBy(change: ClusterChange, cluster: Pick<ClusterView, 'nodes' | 'freeOn' | 'occupantsOf'>): boolean;
}
