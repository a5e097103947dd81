import {
  type Deployment,
  Deployments,
  isDeleting,
  type Pod,
  Pods,
  type ReplicaSet,
  ReplicaSets,
} from '@tutti/kube';
import { type Cache, cacheOf } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, type OfficialCluster, WorkerGroups } from '../kinds.ts';

/** Less those that are being deleted. */
export interface PodsByRole {
  schedulers: Pod[];
  workers: Pod[];
}

/** Traces a cluster's pods by uid, since those of an earlier cluster of its name have the same labels. */
@injectable()
export class ClusterPods {
  constructor(
    @inject(cacheOf(Deployments)) private readonly deployments: Cache<Deployment>,
    @inject(cacheOf(ReplicaSets)) private readonly replicaSets: Cache<ReplicaSet>,
    @inject(cacheOf(WorkerGroups)) private readonly groups: Cache<Group>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
  ) {}

  of(cluster: OfficialCluster): PodsByRole {
    const podsOf = (owners: readonly (ReplicaSet | Group)[]): Pod[] =>
      owners.flatMap((owner) => this.pods.ownedBy(owner)).filter((pod) => !isDeleting(pod));
    return {
      schedulers: podsOf(this.deployments.ownedBy(cluster).flatMap((each) => this.replicaSets.ownedBy(each))),
      workers: podsOf(this.groups.ownedBy(cluster)),
    };
  }
}
