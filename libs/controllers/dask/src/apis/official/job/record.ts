// A backup drops a job's status, so an annotation says how far the job has got.
import {
  APPROVED_ANNOTATION,
  findCondition,
  hashOf,
  isRestored,
  parseJsonAs,
  patchMetadata,
  type ReconcileContext,
} from '@tutti/runtime';
import * as z from 'zod';
import { type DaskJob, DaskJobs } from '../kinds.ts';
import { KOPF_HANDLED } from '../metadata.ts';
import { namesReleasedRunner } from './gate.ts';

export const RUN_KEY = 'tutti.operator/run';

/** The condition that says what became of a restored job. Unlike an annotation, it outlasts `kubectl apply`. */
export const RESTORED = 'Restored';
export const HELD = 'NotApproved';
export const ENDED_EARLIER = 'EndedEarlier';

const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';
const MAX_MESSAGE = 500;

const outcome = {
  retries: z.int32().min(0).optional(),
  startTime: z.iso.datetime({ offset: true }).optional().catch(undefined),
  endTime: z.iso.datetime({ offset: true }).optional().catch(undefined),
};

const run = z.object({
  /** A copy under another name is a new job. The name itself would be replaced along with the others in an export. */
  nameHash: z.string(),
  /** Of the job that made the record. None if it is about the runner of an earlier job. */
  uid: z.string().optional(),
  /** `Unknown` is never stored: it stands for a backup that has no record. */
  state: z.enum(['Pending', 'Started', 'Successful', 'Failed', 'Unknown']),
  ...outcome,
  reason: z
    .string()
    .regex(/^[A-Za-z]{1,100}$/)
    .optional()
    .catch(undefined),
  message: z.string().max(MAX_MESSAGE).optional().catch(undefined),
});

type StoredRun = z.output<typeof run>;

export type Run = Omit<StoredRun, 'nameHash'>;

/** What `kubectl apply` notes of a manifest that came from `kubectl get`. */
const exported = z.object({
  status: z.object({ jobStatus: z.string(), clusterName: z.string(), ...outcome }),
});

export function isEnd(state: string | undefined): state is 'Successful' | 'Failed' {
  return state === 'Successful' || state === 'Failed';
}

function storedRun({ metadata }: DaskJob): StoredRun | undefined {
  return parseJsonAs(run, metadata.annotations?.[RUN_KEY]);
}

/** Whether the status says that the job needs approval. */
export function wasHeld({ status }: DaskJob): boolean {
  return findCondition(status?.conditions, RESTORED)?.reason === HELD;
}

/** Whether the status shows a life of the job's own. A suspended job names no child, but has been planned for. */
function hasOwnProgress({ status = {} }: DaskJob): boolean {
  if (status.clusterName || status.jobRunnerPodName) return true;
  const restored = findCondition(status.conditions, RESTORED)?.reason;
  const wasPlanned = findCondition(status.conditions, 'Suspended') !== undefined;
  return wasPlanned && restored !== HELD && restored !== ENDED_EARLIER;
}

/** For a job that was restored from a backup: the run that it has, or may have, had before. */
export function earlierRunOf(job: DaskJob): Run | undefined {
  const { name, uid, annotations = {} } = job.metadata;
  const { jobStatus, observedGeneration } = job.status ?? {};
  const stored = storedRun(job);
  const record = stored?.nameHash === hashOf(name) ? stored : undefined;
  if (record && record.uid === uid) return undefined;
  // A restored runner may turn up after the job has made its cluster.
  if (record && record.uid === undefined && record.state === 'Started' && !namesReleasedRunner(job))
    return record;
  // A backup or an export that is applied over a live job brings another's record.
  if (hasOwnProgress(job)) return undefined;
  if (record && record.state !== 'Pending') return record;
  if (isEnd(jobStatus)) return undefined;
  if (wasHeld(job)) return { state: 'Unknown' };
  if (stored) return undefined;

  // Tutti 0.1.0 and the upstream operator kept no record.
  const status = parseJsonAs(exported, annotations[LAST_APPLIED])?.status;
  if (status?.clusterName === name) {
    const { jobStatus: state, retries, startTime, endTime } = status;
    return { state: isEnd(state) ? state : 'Started', retries, startTime, endTime };
  }
  const hasUpstreamStatus = jobStatus !== undefined && observedGeneration === undefined;
  const wasSeen =
    isRestored(job) || RUN_KEY in annotations || (KOPF_HANDLED in annotations && !hasUpstreamStatus);
  return wasSeen ? { state: 'Unknown' } : undefined;
}

/** Writes the record and removes any approval, unless that is done already. Returns the job to go on with. */
export async function recordRun(context: ReconcileContext, job: DaskJob, record: Run): Promise<DaskJob> {
  const { name, annotations = {} } = job.metadata;
  const text = JSON.stringify({ nameHash: hashOf(name), ...record });
  if (annotations[RUN_KEY] === text && !(APPROVED_ANNOTATION in annotations)) return job;
  return patchMetadata(context, DaskJobs, job, {
    annotations: { [APPROVED_ANNOTATION]: null, [RUN_KEY]: text },
  });
}

/** Whether, by its own record and status, the job has never been about to start a runner. */
export function isUnstarted(job: DaskJob): boolean {
  return !earlierRunOf(job) && runOf(job).state === 'Pending' && !job.status?.retries;
}

/** The record that goes with the job's stored status. */
export function runOf(job: DaskJob): Run {
  const { uid } = job.metadata;
  const { jobStatus, retries, startTime, endTime, conditions } = job.status ?? {};
  if (isEnd(jobStatus)) {
    const { reason, message } = (jobStatus === 'Failed' && findCondition(conditions, 'Failed')) || {};
    return {
      ...{ uid, state: jobStatus, retries },
      ...{ startTime: startTime ?? undefined, endTime: endTime ?? undefined },
      ...{ reason, message: message?.slice(0, MAX_MESSAGE) },
    };
  }
  // The start is recorded before the runner can run. Only a suspension, after which a job starts afresh, takes it back.
  const stored = storedRun(job);
  const isStarting =
    stored?.uid === uid &&
    stored.state === 'Started' &&
    findCondition(conditions, 'Suspended')?.status !== 'True';
  return { uid, state: namesReleasedRunner(job) || isStarting ? 'Started' : 'Pending', retries };
}
