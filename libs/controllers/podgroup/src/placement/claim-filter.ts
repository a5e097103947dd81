import type { Pod } from '@tutti/kube';
import type { NodeInfo } from '../cluster/nodes.ts';
import type { ClusterView } from '../cluster/view.ts';

/** What a pod asks of volumes or of devices, whatever the node. */
export interface ClaimNeeds {
  /** Equal for pods that can take each other's place. */
  id: string;
  /** Why no node can have it, as in "PersistentVolumeClaim data does not exist". */
  blocked?: string;
  /** It has a claim that the first pod to be placed ties to its node or zone. */
  shared?: boolean;
  unjudged: readonly string[];
}

/** One search for a placement. It starts with what the view's occupants hold or are about to take. */
export interface ClaimLedger {
  /** Undefined for a pod that asks for nothing, which the other methods are then not asked about. */
  needsOf(pod: Pod): ClaimNeeds | undefined;
  /** Whether devices serve this extended resource on the node, so that its allocatable does not count. */
  serves?(resource: string, node: NodeInfo): boolean;
  /** Why the pod cannot go there now, in a few words. */
  refusal(pod: Pod, node: NodeInfo): string | undefined;
  /** Takes what the pod needs there. Returns the undo; undos come in reverse order. */
  assume(pod: Pod, node: NodeInfo): () => void;
}

/** Volumes, or devices. */
export interface ClaimFilter {
  /**
   * Called for every search, so it does no work until it is asked about a pod with a claim. Without `members`, any
   * claim with a name is taken to be shared.
   */
  open(cluster: ClusterView, members?: readonly Pod[]): ClaimLedger;
}
