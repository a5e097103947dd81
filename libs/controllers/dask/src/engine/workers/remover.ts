import type { Pod } from '@tutti/kube';
import { attempt, EventRecorder, listOf, type Problem } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { RetirementMetrics } from '../metrics.ts';
import type { WorkerSet } from '../runners.ts';
import type { GroupPlan } from './plan.ts';

/** Carries out a plan's removals, and tells of them in Events and metrics. */
@injectable()
export class Remover {
  constructor(
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
  ) {}

  async remove(set: WorkerSet, plan: GroupPlan): Promise<Problem | undefined> {
    const forced: string[] = [];
    const onRemoved = (pod: Pod): void => {
      const outcome = plan.outcomes.get(pod);
      if (outcome) this.retirements.count(outcome);
      if (outcome === 'forced') forced.push(pod.metadata.name);
    };
    try {
      return await attempt('remove a worker', () => set.remove(plan, onRemoved));
    } finally {
      if (forced.length > 0) {
        const message = `Deleted ${listed(forced.sort())} unretired, because the deadline has passed. Results held only there are lost`;
        this.events.warning(plan.report.group.owner, 'WorkersRemovedByForce', message);
      }
    }
  }

  /** Tells of the retirements that this plan begins. Returns whether the stored list changes at all. */
  announce({ report: { group, retiring } }: GroupPlan): boolean {
    const known = new Set(group.retiring.map(({ id }) => id));
    const added = retiring.map(({ id }) => id).filter((id) => !known.has(id));
    if (added.length > 0) this.events.normal(group.owner, 'RetiringWorkers', `Retiring ${listed(added)}`);
    return added.length > 0 || retiring.length !== known.size;
  }
}

function listed(pods: readonly string[]): string {
  return `${pods.length === 1 ? 'pod' : 'pods'} ${listOf(pods)}`;
}
