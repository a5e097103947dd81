import { EventRecorder, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskCluster, REVISION_KEY } from '../model.ts';
import type { SchedulerPods, SchedulerRunner } from '../runners.ts';
import { revisionOf, StatefulSetKeeper } from '../stateful-sets.ts';
import { announceReplacement } from './state.ts';

/** Runs the scheduler in a StatefulSet, which never has two pods of one name. Its command adds the API. */
@injectable()
export class SchedulerStatefulSet implements SchedulerRunner {
  constructor(
    @inject(StatefulSetKeeper) private readonly keeper: StatefulSetKeeper,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async ensure(context: ReconcileContext, cluster: DaskCluster, mayCreate: boolean): Promise<SchedulerPods> {
    const { owner, ownerKind, scheduler } = cluster;
    const { template } = scheduler;
    const invalid = template instanceof Problem ? template : undefined;
    const { set, pods, edited, failure, trouble, requeueAfterMs } = await this.keeper.ensure(context, {
      owner,
      ownerKind,
      role: scheduler,
      template: template instanceof Problem || !mayCreate ? undefined : template,
      replicas: 1,
      fixed: { replicas: 1, updateStrategy: { type: 'RollingUpdate' } },
    });
    if (edited) announceReplacement(this.events, cluster);
    const settled =
      set !== undefined && pods.every(({ metadata }) => metadata.labels?.[REVISION_KEY] === revisionOf(set));
    return { owned: set !== undefined, pods, settled, failure: failure ?? invalid, trouble, requeueAfterMs };
  }
}
