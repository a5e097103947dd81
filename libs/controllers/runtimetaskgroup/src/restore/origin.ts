import { createHash } from 'node:crypto';
import { isDeleting } from '@tutti/kube';
import { controllerOf, hasFinalizer, isRestored, parseJsonAs } from '@tutti/runtime';
import * as z from 'zod';
import type { Origin } from '../api/common.ts';
import { RuntimeTaskGroups } from '../api/group.ts';
import { Operations } from '../api/operation.ts';
import {
  FINALIZER,
  GROUP_ANNOTATION,
  OPERATION_LABEL,
  ORDER_LABEL,
  STEP_FINALIZER,
  TASK_FINALIZER,
  UID_LABEL,
  WORK_ANNOTATION,
} from '../metadata.ts';
import { phaseOf, type Run } from '../phase.ts';
import { recordOf, specDigestOf } from './record.ts';

const KUBECTL_ANNOTATION = 'kubectl.kubernetes.io/last-applied-configuration';
const exportedManifest = z.object({ metadata: z.object({ uid: z.string().min(1) }) });

/**
 * The id of a part of some work: a child by its name, or a command. Whoever makes that part again after a restore
 * comes to the same id. Journals hold the result, so it must never change.
 */
export function partId(whole: string, ...part: (string | number | boolean)[]): string {
  const hash = createHash('sha256').update(JSON.stringify([whole, ...part]));
  return hash.digest('hex').slice(0, 32);
}

/** What helps to place an object that has no record yet. */
export interface Relatives {
  parent?: Run;
  /** A child names the object by its uid, which no restored child does. */
  ownsChildren?: boolean;
}

/**
 * Which work an object stands for, and whether it has come back from a backup. The status and the annotation both
 * say so, since a restore drops the one, and `kubectl replace` the other.
 */
export function originOf(run: Run, { parent, ownsChildren }: Relatives = {}): Origin {
  const { uid, name } = run.metadata;
  const stored = run.status?.origin;
  if (stored?.uid === uid) return stored;
  const record = recordOf(run);
  if (record?.uid === undefined) {
    if (stored) return { ...stored, uid, restored: 'Unfinished' };
    const id = record?.name === name ? record.id : firstIdOf(run, parent);
    return { id, uid, restored: ownsChildren ? undefined : unrecordedRestoreOf(run) };
  }

  const { id, restored, resumeAt, status = {} } = record;
  if (record.uid === uid) return { id, uid, restored, resumeAt };
  if (record.name !== name || record.spec !== specDigestOf(run)) return { id: uid, uid, restored: 'Copy' };
  if (status.completionTime) return { id, uid, restored: 'Succeeded' };
  return {
    id,
    uid,
    restored: restored?.startsWith('Unrecorded') ? restored : 'Unfinished',
    resumeAt: Math.max(resumeAt ?? 0, status.currentCommand ?? 0) || undefined,
  };
}

/** A child that Tutti 0.1.0 has seen gets the id with which its parent would create it now. */
function firstIdOf(run: Run, parent: Run | undefined): string {
  const { uid, name } = run.metadata;
  const owner = run.status?.conditions && controllerOf(run);
  if (!owner) return uid;
  return partId(parent?.metadata.uid === owner.uid ? originOf(parent).id : owner.uid, name);
}

/** A backup from Tutti 0.1.0 has no record. It shows by Velero's label, or by signs of a past but no status. */
function unrecordedRestoreOf(run: Run): Origin['restored'] {
  if (controllerOf(run)) return undefined;
  const { annotations = {} } = run.metadata;
  const { conditions, startTime, completionTime } = run.status ?? {};
  const isUnfinished = [FINALIZER, STEP_FINALIZER, TASK_FINALIZER].some((each) => hasFinalizer(run, each));
  const hasPast = (): boolean =>
    isUnfinished ||
    GROUP_ANNOTATION in annotations ||
    WORK_ANNOTATION in annotations ||
    hasAssignedLabels(run) ||
    parseJsonAs(exportedManifest, annotations[KUBECTL_ANNOTATION]) !== undefined;
  const hasSigns = isRestored(run) || (!(conditions ?? startTime ?? completionTime) && hasPast());
  if (!hasSigns) return undefined;
  return isUnfinished ? 'UnrecordedUnfinished' : 'Unrecorded';
}

/** The labels that Tutti puts on an Operation, and on the groups that it makes for one. */
function hasAssignedLabels({ kind, metadata: { labels = {} } }: Run): boolean {
  const isLabelled = kind === Operations.kind || (kind === RuntimeTaskGroups.kind && ORDER_LABEL in labels);
  return isLabelled && OPERATION_LABEL in labels && UID_LABEL in labels;
}

/** Its metadata is still as the backup had it. Nobody but its own reconciler may change it, or rely on it. */
export function isJustRestored(run: Run): boolean {
  if (isDeleting(run) || !originOf(run).restored) return false;
  return (recordOf(run)?.uid ?? run.status?.origin?.uid) !== run.metadata.uid;
}

/** The object with the status that its record gives back. It is the same object if there is nothing to give. */
export function withRestoredStatus<T extends Run>(run: T): T {
  if (run.status?.origin?.uid === run.metadata.uid) return run;
  const origin = originOf(run);
  if (!origin.restored) return run;
  const { currentCommand, ...kept } = (origin.restored === 'Copy' ? undefined : recordOf(run)?.status) ?? {};
  const status = kept.completionTime
    ? { ...run.status, ...kept, currentCommand, errorReason: undefined, errorMessage: undefined }
    : { ...kept, ...run.status };
  return { ...run, status: { ...status, origin, phase: phaseOf({ ...run, status }) } };
}
