import { isDeleting, type Resource } from '@tutti/kube';
import {
  APPROVED_ANNOTATION,
  attempt,
  hashOf,
  type Outcome,
  patchMetadata,
  type Problem,
  type ReconcileContext,
  type StatusFields,
} from '@tutti/runtime';
import { Operations } from '../api/operation.ts';
import { OPERATION_LABEL, UID_LABEL, WORK_ANNOTATION } from '../metadata.ts';
import type { Run, RunStatus } from '../phase.ts';
import { isJustRestored, originOf, partId, type Relatives, withRestoredStatus } from './origin.ts';
import { recordFor, recordOf, specDigestOf, type WorkRecord } from './record.ts';

interface Written<T> {
  /** The object to go on with. */
  run: T;
  problem?: Problem;
}

/** For a child that is about to be created. */
export function childAnnotations(parent: Run, name: string): Record<string, string> {
  const record: WorkRecord = { id: partId(originOf(parent).id, name), name };
  return { [WORK_ANNOTATION]: JSON.stringify(record) };
}

/**
 * Begins each pass, since any other write could make a new object look like a restored one. An outcome ends the pass:
 * it gives a restored object its status back, or says why nothing may start.
 */
export async function prepareRecord<T extends Run>(
  context: ReconcileContext,
  kind: Resource<T>,
  found: T,
  relatives: Relatives,
): Promise<{ run: T; outcome?: Outcome<T> }> {
  const { run, problem } = await ensureRecord(context, kind, found, relatives);
  const restored = withRestoredStatus(run);
  // A stored spec that the CRD refuses starts nothing anyway, and the pass says better what is wrong with it.
  const blocks = problem && problem.reason !== 'InvalidSpec' && !restored.status?.completionTime;
  if (blocks) return { run, outcome: { problem } };
  if (restored === run) return { run };
  return { run, outcome: { status: restored.status as StatusFields<T>, requeueAfterMs: 0 } };
}

async function ensureRecord<T extends Run>(
  context: ReconcileContext,
  kind: Resource<T>,
  run: T,
  relatives: Relatives,
): Promise<Written<T>> {
  const stored = recordOf(run);
  if (isDeleting(run) || (stored?.uid === run.metadata.uid && stored.spec === specDigestOf(run)))
    return { run };
  return write(context, kind, run, recordFor(run, originOf(run, relatives), withRestoredStatus(run).status));
}

/**
 * Call it with the status that is about to be stored, so that no backup shows a success without its record.
 * Returns that status with its origin.
 */
export async function recordStatus<T extends Run, S extends RunStatus>(
  context: ReconcileContext,
  kind: Resource<T>,
  run: T,
  status: S,
): Promise<{ status: S; problem?: Problem }> {
  const origin = status.origin?.uid === run.metadata.uid ? status.origin : originOf(run);
  const record = recordFor(run, origin, status);
  const isCurrent = isDeleting(run) || hashOf(record) === hashOf(recordOf(run));
  const { problem } = isCurrent ? { problem: undefined } : await write(context, kind, run, record);
  return {
    status: { ...status, origin: origin.restored || !status.completionTime ? origin : undefined },
    problem,
  };
}

async function write<T extends Run>(
  context: ReconcileContext,
  kind: Resource<T>,
  run: T,
  record: WorkRecord,
): Promise<Written<T>> {
  const isNew = record.restored !== undefined && isJustRestored(run);
  const patch = {
    // An approval that came with the backup was given for the original.
    annotations: { [WORK_ANNOTATION]: JSON.stringify(record), ...(isNew && { [APPROVED_ANNOTATION]: null }) },
    // With these, a copy would take the groups of its original.
    ...(isNew &&
      record.restored === 'Copy' &&
      run.kind === Operations.kind && { labels: { [OPERATION_LABEL]: null, [UID_LABEL]: null } }),
  };
  let stored = run;
  const problem = await attempt(`write the annotation ${WORK_ANNOTATION}`, async () => {
    stored = await patchMetadata(context, kind, run, patch);
  });
  return { run: stored, problem };
}
