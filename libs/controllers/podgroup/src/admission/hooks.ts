// What a group's reconcile asks of the parts around admission.
import type { Pod } from '@tutti/kube';
import type { Cause, ReconcileContext } from '@tutti/runtime';
import type { PodGroupApi } from '../apis.ts';
import type { PodGroup } from '../kinds.ts';
import type { Candidate } from '../queue/verdict.ts';

/** What a part has to say in the `Admitted` condition, and when it wants to be asked again. */
export interface Finding<T> {
  says?: T;
  requeueAfterMs?: number;
}

export interface GroupMembers {
  api: PodGroupApi;
  /** Absent when it does not exist, or its spec cannot be used. */
  group?: PodGroup;
  /** Every pod with its label. */
  pods: readonly Pod[];
  /** Present while a gang has gated members and is short of its quorum. `live` has only that gang's. */
  short?: { live: readonly Pod[] };
  /** Whether the nodes have room for these pods. Absent without the room check. */
  fits?(this: void, pods: readonly Pod[]): boolean;
}

/** Finds out why members do not come, and settles a contest for a ResourceQuota. */
export interface QuorumReview {
  /**
   * Called in every reconcile. Its cause takes the place of `WaitingForMembers` or `NoGatedMembers`, and is added to
   * the message of a gang that the queue holds.
   */
  review(context: ReconcileContext, members: GroupMembers): Promise<Finding<Cause>>;
}

/** Asks a node autoscaler for nodes. */
export interface NodeRequests {
  /**
   * Called in every reconcile, with the gang while it is held for lack of nodes and without it otherwise. What it
   * says is added to the gang's message. A refusal is said, and not thrown.
   */
  sync(context: ReconcileContext, api: PodGroupApi, lacking?: Candidate): Promise<Finding<string>>;
  /** Clears placeholders off these nodes, before a gang is released to them. */
  vacate(context: ReconcileContext, nodes: ReadonlySet<string>): Promise<void>;
}
