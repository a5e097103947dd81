import type { Pod } from '@tutti/kube';
import type { ResourceList } from '../cluster/resources.ts';
import type { ClusterChange, ClusterView } from '../cluster/view.ts';

/** A node label within one value of which the gang is placed. */
export interface Topology {
  key: string;
  required: boolean;
}

export interface PlacementRequest {
  /** The members that have no node. Their own nominations take no room from them. */
  members: readonly Pod[];
  /** How many of those must get one. As many more as fit get one too. */
  required: number;
  /** The members that have a node. */
  bound: readonly Pod[];
  /** For the whole gang, with its bound members. */
  minResources: ResourceList;
  topology?: Topology;
  /** After a shortfall that `isCutShort`: each number from 1 up tries other arrangements, and more of them. */
  retry?: number;
}

export interface Placement {
  fits: true;
  /** The node of each member, by uid. */
  nodes: ReadonlyMap<string, string>;
  /** The constraints that could not be judged and were taken to hold, each in a few words. */
  unjudged: readonly string[];
}

export interface Shortfall {
  fits: false;
  /** How many of `members` found a node. */
  placed: number;
  /** As in "room for 2 of 4: not enough nvidia.com/gpu". */
  message: string;
  /** The resources that were short. */
  resources: readonly string[];
  /** False where no further node would help, as with a claim that does not exist. */
  lacksNodes: boolean;
  /** The search gave up, so a `retry` may find a placement with no change to the cluster. */
  isCutShort: boolean;
  /**
   * Like a queueing hint of the scheduler: cheap, and false only if the change cannot make the gang fit.
   * `cluster` is as the view that was planned on would be after the change.
   */
  isEasedBy(change: ClusterChange, cluster: Pick<ClusterView, 'nodes' | 'freeOn'>): boolean;
}
