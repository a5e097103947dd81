import { type Pod, type StatefulSet, StatefulSets } from '@tutti/kube';
import { isPodLive, PodSet, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { REVISION_KEY, type Template, type WorkerGroup } from '../model.ts';
import type { WorkerRunner, WorkerSet } from '../runners.ts';
import { isObserved, revisionOf, StatefulSetKeeper } from '../stateful-sets.ts';
import { ordinalOf, type Ordinals } from './choice.ts';
import type { GroupPlan } from './plan.ts';

/** Written with the size, so that the added pod is not taken for a surplus one before the rollout has ended. */
const SURGE_KEY = 'tutti.operator/surge';

/** Runs workers in a StatefulSet that replaces no pod by itself, and whose size only the plan changes. */
@injectable()
export class WorkerStatefulSet implements WorkerRunner {
  constructor(
    @inject(StatefulSetKeeper) private readonly keeper: StatefulSetKeeper,
    @inject(PodSet) private readonly podSet: PodSet,
  ) {}

  async observe(
    context: ReconcileContext,
    group: WorkerGroup,
    template: Template | undefined,
  ): Promise<WorkerSet> {
    const { owner, ownerKind, replicas } = group;
    const fixed = { updateStrategy: { type: 'OnDelete' } };
    const wanted = { owner, ownerKind, role: group, template, replicas, fixed };
    const { set, pods, failure, trouble, requeueAfterMs } = await this.keeper.ensure(context, wanted);
    const ordinals: Ordinals = {
      size: set?.spec?.replicas ?? 0,
      surging: set?.metadata.annotations?.[SURGE_KEY] === 'true',
      incomplete: set !== undefined && (!isObserved(set) || (set.status?.replicas ?? 0) > pods.length),
    };
    const resize = async ({ resize: next }: GroupPlan): Promise<void> => {
      if (!set || !next || (next.size === ordinals.size && next.surging === ordinals.surging)) return;
      await context.client.update(StatefulSets, resized(set, next));
    };
    const grows = ({ resize: next }: GroupPlan): boolean => (next?.size ?? 0) > ordinals.size;
    return {
      pods,
      ordinals,
      failure,
      trouble,
      requeueAfterMs,
      isCurrent: ({ metadata }) => !set || !template || metadata.labels?.[REVISION_KEY] === revisionOf(set),
      remove: async (plan, onRemoved) => {
        const size = plan.resize?.size ?? Infinity;
        const isReplaced = (pod: Pod): boolean => ordinalOf(pod) < size;
        if (!grows(plan)) await resize(plan);
        for (const pod of [...plan.drop, ...plan.force])
          if (isPodLive(pod) && !isReplaced(pod) && ordinalOf(pod) < ordinals.size) onRemoved(pod);
        await this.podSet.deleteUnchanged(context, plan.drop.filter(isReplaced), onRemoved);
        await this.podSet.delete(context, plan.force.filter(isReplaced), onRemoved);
      },
      grow: async (plan) => {
        if (template && grows(plan)) await resize(plan);
      },
    };
  }
}

function resized(set: StatefulSet, { size, surging }: Pick<Ordinals, 'size' | 'surging'>): StatefulSet {
  const others = Object.entries(set.metadata.annotations ?? {}).filter(([key]) => key !== SURGE_KEY);
  const annotations = { ...Object.fromEntries(others), ...(surging && { [SURGE_KEY]: 'true' }) };
  return {
    ...set,
    metadata: { ...set.metadata, annotations },
    spec: set.spec && { ...set.spec, replicas: size },
  };
}
