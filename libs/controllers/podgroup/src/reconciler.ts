import { keyOf, type Pod, Pods } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  EventRecorder,
  type Index,
  notePodUpdate,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  StatusWriter,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { PodGroupApi } from './apis.ts';
import { assess } from './assess.ts';
import type { PodGroup } from './kinds.ts';
import { affectsStatus, groupKeyOf, memberOf } from './members.ts';
import { WaitMetrics } from './metrics.ts';

/** The reconciler of one API group, with its watch on pods. */
export function reconcilerFor(api: PodGroupApi): ReconcilerDescriptor {
  const byGroup: Index<Pod> = (pod) => {
    const key = groupKeyOf(api, pod);
    return key ? [keyOf(key)] : [];
  };

  @injectable()
  class PodGroupReconciler implements Reconciler {
    constructor(
      @inject(cacheOf(api.kind)) private readonly groups: Cache<PodGroup>,
      @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
      @inject(StatusWriter) private readonly status: StatusWriter,
      @inject(EventRecorder) private readonly events: EventRecorder,
      @inject(WaitMetrics) private readonly waits: WaitMetrics,
    ) {}

    async reconcile(context: ReconcileContext): Promise<Result | undefined> {
      const group = this.groups.get(context.key);
      if (!group) return undefined;
      const members = this.pods
        .lookup(byGroup, keyOf(context.key))
        .flatMap((pod) => memberOf(api, pod) ?? []);
      const { fields, ready, requeueAfterMs } = assess(api, group, members, new Date());

      const stored = await this.status.write<PodGroup>(context, api.kind, group, fields, [ready]);
      if (!stored) return undefined;
      this.waits.observe(api, group, stored);
      // Failed has had its Warning, through the condition.
      if (fields.phase !== group.status?.phase && fields.phase !== 'Failed')
        this.events.normal(stored, fields.phase, ready.message);
      // Whatever blocks a group shows in its pods, which are watched, so nothing is retried.
      return { requeueAfterMs };
    }
  }

  return {
    name: api.name,
    for: api.kind,
    reconciler: PodGroupReconciler,
    watches: [
      watches(Pods, {
        selector: { matchExpressions: [{ key: api.label, operator: 'Exists' }] },
        changed: (previous, current) => {
          notePodUpdate(previous, current);
          return affectsStatus(api, previous, current);
        },
        wakes: (pod, lookups) => {
          const key = groupKeyOf(api, pod);
          return key && lookups.cache(api.kind).get(key) ? [key] : [];
        },
      }),
    ],
  };
}
