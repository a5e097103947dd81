import { isDeleting, type StatefulSet, StatefulSets } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  Children,
  type Wanted,
  EventRecorder,
  Finalizers,
  hasFinalizer,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { isObserved, RETENTION } from '../../engine/stateful-sets.ts';
import { type DominoCluster, DominoClusters, SKIP_ANNOTATION } from './kind.ts';

/** A pause holds the cluster's deletion too, and Tutti puts no other finalizer on it. */
const PAUSE_FINALIZER = 'tutti.operator/paused';

const UPSTREAM_FINALIZERS = ['statefulset-scheduler', 'statefulset-worker', 'statusupdate'].map(
  (name) => `daskcluster.distributed-compute.dominodatalab.com/${name}`,
);

export function isPaused({ metadata }: DominoCluster): boolean {
  return metadata.annotations?.[SKIP_ANNOTATION] === 'true';
}

/** The finalizers that hold a cluster's deletion: that of a pause, and those that the upstream operator left. */
@injectable()
export class DominoFinalizers {
  constructor(
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(Children) private readonly children: Children,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async pause(context: ReconcileContext, cluster: DominoCluster): Promise<void> {
    if (hasUpstreamFinalizer(cluster)) return;
    if ((await this.finalizers.add(context, DominoClusters, cluster, PAUSE_FINALIZER)) !== cluster)
      this.events.normal(cluster, 'Paused', `Nothing is changed or deleted while ${SKIP_ANNOTATION} is true`);
  }

  async release(context: ReconcileContext, cluster: DominoCluster): Promise<void> {
    if (
      isDeleting(cluster) &&
      hasUpstreamFinalizer(cluster) &&
      !(await this.delegateClaimDeletion(context, cluster))
    )
      return;
    await this.finalizers.remove(context, DominoClusters, cluster, PAUSE_FINALIZER, ...UPSTREAM_FINALIZERS);
  }

  /** Upstream's finalizers deleted the volume claims. Returns whether the StatefulSets have taken that on. */
  private async delegateClaimDeletion(context: ReconcileContext, owner: DominoCluster): Promise<boolean> {
    let isDone = true;
    for (const {
      metadata: { name },
      spec,
    } of this.sets.ownedBy(owner).filter((set) => !isDeleting(set))) {
      if (!spec?.volumeClaimTemplates?.length) continue;
      const { persistentVolumeClaimRetentionPolicy, ...others } = spec;
      const problem = await attempt(`have StatefulSet ${name} delete its claims`, async () => {
        const set = await this.children.ensure(context, {
          ...{ owner, ownerKind: DominoClusters, kind: StatefulSets, cache: this.sets, name },
          wanted: () =>
            ({
              metadata: {},
              spec: { persistentVolumeClaimRetentionPolicy: RETENTION },
            }) as Wanted<StatefulSet>,
          keep: ['metadata', ...Object.keys(others).map((field) => `spec.${field}`)],
        });
        isDone &&= isObserved(set);
      });
      if (problem) this.events.warning(owner, problem.reason, problem.message);
    }
    return isDone;
  }
}

function hasUpstreamFinalizer(cluster: DominoCluster): boolean {
  return UPSTREAM_FINALIZERS.some((finalizer) => hasFinalizer(cluster, finalizer));
}
