import type { KubeObject } from '@tutti/kube';
import type { Cause } from '@tutti/runtime';
import { APPROVED_ANNOTATION } from '@tutti/runtime';
import { isApproved, WORK_ANNOTATION } from '../metadata.ts';
import type { Run } from '../phase.ts';
import { isJustRestored, originOf } from './origin.ts';
import { approvalTimeOf } from './record.ts';

const UNRECORDED =
  'was restored from a backup that does not say how far it had come, so commands that have run may run again';
const WHAT_HAPPENED = {
  Succeeded: 'had succeeded before it was restored',
  Unfinished: 'was restored unfinished. A command that its node has run is not run again',
  Copy: 'is a copy of an exported manifest, with another name or spec. It is new work, and would run in full',
  Unrecorded: UNRECORDED,
  UnrecordedUnfinished: UNRECORDED,
};

export function approvalCommand({ kind, metadata }: KubeObject): string {
  return `kubectl annotate ${kind.toLowerCase()} ${metadata.name} ${APPROVED_ANNOTATION}=true`;
}

/**
 * Restored work waits for its own approval, or that of a restored owner. An owner's does not reach what is restored
 * after it. `chain` begins with the topmost owner.
 */
export function waitIfRestored(...chain: (Run | undefined)[]): Cause | undefined {
  const approved: Run[] = [];
  for (const run of chain) {
    const restored = run && originOf(run).restored;
    if (!restored) continue;
    if (isApproved(run) && !isJustRestored(run)) {
      approved.push(run);
      continue;
    }
    if (approved.some((owner) => covers(owner, run))) continue;
    const owner = approved.at(-1);
    const late = owner ? ` It came back after ${owner.kind} ${owner.metadata.name} was approved.` : '';
    const message =
      `${run.kind} ${run.metadata.name} ${WHAT_HAPPENED[restored]}.${late} Deleting it frees its nodes, and undoes ` +
      `the cordons of its unfinished tasks. To let it run: ${approvalCommand(run)}`;
    return { reason: 'WaitingForApproval', message };
  }
  return undefined;
}

function covers(owner: Run, { metadata }: Run): boolean {
  const approvedAt = approvalTimeOf(owner);
  return approvedAt !== undefined && Date.parse(metadata.creationTimestamp) <= Date.parse(approvedAt);
}

/** Whoever applies an exported manifest must not take the old success for a new one. */
export function withRestoreNote<T extends Cause>(run: Run, ready: T): T {
  if (ready.reason !== 'Succeeded' || run.status?.origin?.restored !== 'Succeeded') return ready;
  const note = `before it was restored. To run it again, create it without the annotation ${WORK_ANNOTATION}`;
  return { ...ready, message: `${ready.message}, ${note}` };
}
