// What a Job's labels and template say about its being a gang. The chart's job-policy.yaml reads the same.
import type { Job } from '@tutti/kube';
import { GATE } from '../admission/gate.ts';
import { APIS } from '../apis.ts';

/** The user's: `true`, `resume` (created suspended, to be resumed once it is prepared) or `false`. */
export const GANG_LABEL = 'tutti.operator/gang';

/** Tutti's. It is a label so that the chart's policy can select the few Jobs that still wait for Tutti. */
export const STATE_LABEL = 'tutti.operator/gang-state';

/**
 * - `prepared`: the template has the group label and the gate.
 * - `resuming`: the same, and Tutti has yet to resume the Job. Pods of the earlier template may still be on their way.
 * - `reverted`: it had them, and another controller has put the earlier template back.
 * - `skipped`: it runs without them.
 * - `invalid`: the user's label has no value that Tutti knows.
 */
export type GangState = 'prepared' | 'resuming' | 'reverted' | 'skipped' | 'invalid';

export function asksForGang({ metadata }: Job): boolean {
  return ['true', 'resume'].includes(metadata.labels?.[GANG_LABEL] ?? '');
}

export function isInState({ metadata }: Job, ...states: GangState[]): boolean {
  return states.some((state) => state === metadata.labels?.[STATE_LABEL]);
}

/** Whatever its template has now. */
export function wasPrepared(job: Job): boolean {
  return isInState(job, 'prepared', 'resuming');
}

/** The group that labels name, in either API. */
export function groupNamedBy(labels: Record<string, string> | undefined): string | undefined {
  return APIS.map(({ label }) => labels?.[label]).find(Boolean);
}

export function hasGate({ spec }: Job): boolean {
  return spec?.template.spec?.schedulingGates?.some(({ name }) => name === GATE) ?? false;
}

export function isPrepared(job: Job): boolean {
  return hasGate(job) && groupNamedBy(job.spec?.template.metadata?.labels) !== undefined;
}
