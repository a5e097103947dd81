// What the queue and a group's reconcile say to each other.
import type { Labels, ObjectKey, Pod } from '@tutti/kube';
import type { Cause } from '@tutti/runtime';
import type { PlacementRequest } from '../placement/request.ts';

/** A gang that has its quorum and waits to be released. */
export interface Candidate extends PlacementRequest {
  /** The group's id. */
  id: string;
  /** Tells it from the group's other gangs. */
  gang: string;
  group: ObjectKey & { uid: string };
  /** The highest of its members'. */
  priority: number;
  /** When this run had its quorum, in milliseconds but to the second. */
  arrival: number;
}

export interface Victim {
  namespace: string;
  name: string;
  uid: string;
}

/** The node of each member, by uid. */
export type Nodes = ReadonlyMap<string, string>;

export type Verdict =
  /** No member is to be nominated. With `lacksNodes`, an autoscaler could help. */
  | ({ step: 'hold'; lacksNodes: boolean } & Cause)
  /** Exactly these nominations are to stand, on the members that have the gate. */
  | ({ step: 'reserve'; nodes: Nodes; lacksNodes?: boolean } & Cause)
  /** The nominations stand, and the whole gang fits once the victims have gone. */
  | { step: 'preempt'; nodes: Nodes; victims: readonly Victim[] }
  /** The nominations stand, and the room is still there. */
  | { step: 'release'; nodes: Nodes; unjudged: readonly string[] };

/** A group starts one gang at a time. This is the one that has room reserved, or else its first. */
export interface Turn {
  candidate: Candidate;
  /** Absent while there is none yet. */
  verdict?: Verdict;
  /** It goes ahead of the group's first gang. */
  isOvertaking?: boolean;
  /** Why a later gang of the group, which need not wait for this one, is held too. */
  alsoHeld?: Cause;
}

/** Decides whose turn it is. */
export interface Queue {
  /**
   * Call it in each reconcile of a group, with all its candidates in their order. `wake` is called when a verdict
   * changes. The caller acts on it in that reconcile, so by its next call the caches show what came of it.
   */
  consult(id: string, candidates: readonly Candidate[], wake: () => void): Turn | undefined;
  /** What to add to a gated member's `nodeSelector` as it is released, to keep it in its planned domain. */
  nodeSelectorFor(pod: Pod, gang: Pick<PlacementRequest, 'members' | 'bound' | 'topology'>): Labels;
  /** Of a gang's gated members, those to release now. The others' turn comes as these are bound. */
  dueForRelease(
    pods: readonly Pod[],
    gang: Pick<PlacementRequest, 'members' | 'bound' | 'topology'>,
  ): readonly Pod[];
}
