import { formatTime, type Pod } from '@tutti/kube';
import { isPodLive, isPodReady, listOf } from '@tutti/runtime';
import type { Owner } from '../common/api.ts';
import type { Role } from '../common/life-cycle.ts';
import type { Template } from '../common/revision.ts';
import type { Census } from '../common/status.ts';
import { type Drain, MAX_RECORDED_WAITS, waitOf } from './drain.ts';
import { selectorOf } from './membership.ts';
import type { PodPlan } from './plan.ts';
import { isCurrent } from './pod.ts';

export function censusOf(
  role: Role,
  owner: Owner,
  template: Template | undefined,
  pods: readonly Pod[],
): Census {
  const live = pods.filter(isPodLive);
  const ready = live.filter(isPodReady);
  return {
    live: live.length,
    ready: ready.length,
    updated: template && live.filter((pod) => isCurrent(template, pod)).length,
    fields: {
      selector: selectorOf(role, owner.metadata.name),
      members: { ready: namesOf(ready), unready: namesOf(live.filter((pod) => !isPodReady(pod))) },
    },
  };
}

/** A wait stays on record until its pod is deleted, so that a refused deletion does not start it again. */
export function withWaits(
  census: Census,
  plan: PodPlan,
  deleted: ReadonlySet<Pod>,
  { timeoutMs }: Drain,
): Census {
  const draining = [...plan.remove, ...plan.waiting, ...plan.reprieved]
    .flatMap(({ pod, sinceMs }) => (sinceMs === undefined || deleted.has(pod) ? [] : waitOf(pod, sinceMs)))
    .sort((a, b) => (a.since + a.pod < b.since + b.pod ? -1 : 1))
    .slice(0, MAX_RECORDED_WAITS);
  const fields = { ...census.fields, draining: draining.length > 0 ? draining : undefined };
  if (plan.waiting.length === 0) return { ...census, fields };

  const pods = plan.waiting.map(
    ({ pod, load }) => `${pod.metadata.name} (${load === undefined ? 'its load cannot be read' : 'busy'})`,
  );
  const last = plan.waiting.reduce((latest, { sinceMs = 0 }) => Math.max(latest, sinceMs), 0);
  const message = `Waiting until ${formatTime(new Date(last + timeoutMs))} at most for ${listOf(pods.sort())}`;
  return { ...census, fields, waiting: { reason: 'WaitingForIdle', message } };
}

export function namesOf(pods: readonly Pod[]): string[] {
  return pods.map(({ metadata }) => metadata.name).sort();
}
