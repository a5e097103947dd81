import { findCondition, type KindMetrics, measures, Metrics } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { APIS, type PodGroupApi } from './apis.ts';
import { BINDING_PHASES, PHASES, type PodGroup, type PodGroupStatus } from './kinds.ts';
import { quorumOf } from './phase.ts';
import { hasStarted } from './status.ts';

const WAIT_BUCKETS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 12 * 3600, 48 * 3600];

export function groupMetrics({ kind, reportsBinding }: PodGroupApi): KindMetrics {
  return measures<PodGroup>(kind, {
    phases: reportsBinding ? [...PHASES, ...BINDING_PHASES] : PHASES,
  });
}

/** How long the quorum waited, if this change of status ends a wait. */
function endedWaitSeconds(
  before: PodGroupStatus = {},
  after: PodGroupStatus = {},
  quorum: number,
  now: Date,
): number | undefined {
  // A group that runs when first seen has started at some unknown time.
  if (!findCondition(before.conditions, 'Ready')) return undefined;
  if (hasStarted(before, quorum) || !hasStarted(after, quorum)) return undefined;
  const waitMs = now.getTime() - Date.parse(after.scheduleStartTime ?? '');
  return Number.isNaN(waitMs) ? undefined : Math.max(waitMs, 0) / 1000;
}

@injectable()
export class WaitMetrics {
  private readonly waits;

  constructor(@inject(Metrics) metrics: Metrics) {
    this.waits = metrics.histogram(
      'tutti_podgroup_time_to_running_seconds',
      'How long a PodGroup takes from having a quorum of members until that quorum runs.',
      ['group'],
      WAIT_BUCKETS,
    );
    metrics.onLead(() => APIS.forEach(({ kind: { group } }) => this.waits.zero({ group })));
  }

  /** Call it with a status write that has succeeded, which each change does only once. */
  observe({ kind: { group } }: PodGroupApi, before: PodGroup, after: PodGroup): void {
    const seconds = endedWaitSeconds(before.status, after.status, quorumOf(after), new Date());
    if (seconds !== undefined) this.waits.observe({ group }, seconds);
  }
}
