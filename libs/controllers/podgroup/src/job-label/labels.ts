// What a Job's labels and template say about its being a gang. The chart's job-policy.yaml reads the same.
import type { Job } from '@tutti/kube';
import { GATE } from '../admission/gate.ts';
import { APIS } from '../apis.ts';

/**
 * The user's, on the Job or its pod template: `true`, `resume` (created suspended, to be resumed once it is prepared)
 * or `false`.
 */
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

/** A value that asks for a gang wins: the chart's policy reads the template's from the pods, whatever the Job's is. */
export function gangValueOf({ metadata, spec }: Job): string | undefined {
  const values = [metadata.labels?.[GANG_LABEL], spec?.template.metadata?.labels?.[GANG_LABEL]];
  return values.find(isRequest) ?? values[0] ?? values[1];
}

export function asksForGang(job: Job): boolean {
  return isRequest(gangValueOf(job));
}

/** The chart's policy then refuses every pod without the gate, even if the Job is `skipped`. */
export function templateAsksForGang({ spec }: Job): boolean {
  return isRequest(spec?.template.metadata?.labels?.[GANG_LABEL]);
}

function isRequest(value: string | undefined): boolean {
  return value === 'true' || value === 'resume';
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
