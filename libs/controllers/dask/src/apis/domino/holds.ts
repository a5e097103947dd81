import { isDeleting, type StatefulSet, StatefulSets } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  EventRecorder,
  Finalizers,
  hasFinalizer,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { isObserved, RETENTION } from '../../engine/stateful-sets.ts';
import { type DominoCluster, DominoClusters } from './kind.ts';

const SKIP_ANNOTATION = 'controller.dominodatalab.com/skip-reconcile';

/** A cluster has no other finalizer of ours, and a pause has to hold its deletion too. */
const PAUSE_FINALIZER = 'tutti.operator/paused';

const UPSTREAM_FINALIZERS = ['statefulset-scheduler', 'statefulset-worker', 'statusupdate'].map(
  (name) => `daskcluster.distributed-compute.dominodatalab.com/${name}`,
);

export function isPaused({ metadata }: DominoCluster): boolean {
  return metadata.annotations?.[SKIP_ANNOTATION] === 'true';
}

/** The finalizers that hold a cluster's deletion: that of a pause, and those that the upstream operator left. */
@injectable()
export class Holds {
  constructor(
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async pause(context: ReconcileContext, cluster: DominoCluster): Promise<void> {
    if (isUpstreams(cluster)) return;
    if ((await this.finalizers.add(context, DominoClusters, cluster, PAUSE_FINALIZER)) !== cluster)
      this.events.normal(cluster, 'Paused', `Nothing is changed or deleted while ${SKIP_ANNOTATION} is true`);
  }

  /** Returns the cluster to go on with, if there is one. */
  async release(context: ReconcileContext, cluster: DominoCluster): Promise<DominoCluster | undefined> {
    if (isDeleting(cluster) && isUpstreams(cluster) && !(await this.bindClaims(context, cluster)))
      return undefined;
    return this.finalizers.remove(context, DominoClusters, cluster, PAUSE_FINALIZER, ...UPSTREAM_FINALIZERS);
  }

  /** Upstream's finalizers stood for deleting the claims. Returns whether the StatefulSets have taken that on. */
  private async bindClaims({ client }: ReconcileContext, cluster: DominoCluster): Promise<boolean> {
    let bound = true;
    for (const set of this.sets.ownedBy(cluster)) {
      if (isDeleting(set) || !set.spec?.volumeClaimTemplates?.length) continue;
      if (set.spec.persistentVolumeClaimRetentionPolicy?.whenDeleted === RETENTION.whenDeleted) {
        bound &&= isObserved(set);
        continue;
      }
      const spec = { ...set.spec, persistentVolumeClaimRetentionPolicy: RETENTION };
      const refusal = await attempt(`have StatefulSet ${set.metadata.name} delete its claims`, () =>
        client.update(StatefulSets, { ...set, spec }),
      );
      if (refusal) this.events.warning(cluster, refusal.reason, refusal.message);
      else bound = false;
    }
    return bound;
  }
}

function isUpstreams(cluster: DominoCluster): boolean {
  return UPSTREAM_FINALIZERS.some((finalizer) => hasFinalizer(cluster, finalizer));
}
