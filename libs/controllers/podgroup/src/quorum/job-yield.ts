// A Job gives its held pods back by being suspended. Its annotations say for whom, so any later manager resumes it.
import { FIELD_MANAGER, type Job, Jobs, type KubeClient, type ObjectKey, Pods } from '@tutti/kube';
import { type Cache, type Index, isControlledBy, isPodLive, parseJsonAs } from '@tutti/runtime';
import * as z from 'zod';
import { isGated } from '../admission/gate.ts';
import { groupId, indexByGroup, type PodGroupApi } from '../apis.ts';
import { removeMark, resumeJob, SUSPENDED_FOR, suspendJob } from '../job-suspension.ts';
import { groupKeyOfJob } from '../jobs.ts';
import type { Yielding } from './quota-causes.ts';

export const YIELDS_TO = 'tutti.operator/yields-to';
/** Somebody has undone a suspension of Tutti's, so Tutti does not suspend this Job again. */
export const OVERRULED = 'tutti.operator/resumed-by-another';

const text = z.string().max(700);
const record = z.object({ api: text, group: text, winner: text, winnerName: text, key: text });

export function wasOverruled({ metadata }: Job): boolean {
  return metadata.annotations?.[OVERRULED] !== undefined;
}

export function isMarked({ metadata }: Job): boolean {
  return metadata.annotations?.[SUSPENDED_FOR] === 'quota';
}

export function yieldingOf({ metadata }: Job): z.infer<typeof record> | undefined {
  return parseJsonAs(record, metadata.annotations?.[YIELDS_TO]);
}

/** The group whose reconcile resumes a marked Job. Its template need not name it, as a webhook may label its pods. */
export function resumerOf(api: PodGroupApi, job: Job): ObjectKey | undefined {
  if (!isMarked(job)) return undefined;
  const yielding = yieldingOf(job);
  if (!yielding) return groupKeyOfJob(api, job);
  return yielding.api === api.name ? { namespace: job.metadata.namespace, name: yielding.group } : undefined;
}

const byResumer: Index<Job> = indexByGroup(resumerOf);

export function markedJobsOf(jobs: Cache<Job>, api: PodGroupApi, group: ObjectKey): Job[] {
  return jobs.lookup(byResumer, groupId(api, group));
}

/** Returns whether it did. The pods are read past the cache, since a suspension would end any that are released. */
export async function suspendFor(
  client: KubeClient,
  job: Job,
  { api, group }: { api: PodGroupApi; group: string },
  { winner, winnerName, key }: Yielding,
): Promise<boolean> {
  if (job.spec?.suspend) return false;
  const held = await client.list(
    Pods,
    { namespace: job.metadata.namespace, labelSelector: `${api.label}=${group}` },
    (pod) => (isControlledBy(pod, job) && isPodLive(pod) ? isGated(pod) : undefined),
  );
  // Its status also counts pods that have left the group.
  if (held.includes(false) || (job.status?.active ?? 0) > held.length || job.status?.ready) return false;
  const yielding = JSON.stringify({ api: api.name, group, winner, winnerName, key });
  await suspendJob(client, job, 'quota', { annotations: { [YIELDS_TO]: yielding } });
  return true;
}

/** Resumes a marked Job, or only removes the marks if the suspension is no longer Tutti's. */
export async function endSuspension(client: KubeClient, { metadata }: Job): Promise<void> {
  const job = await client.find(Jobs, metadata);
  if (!job || !isMarked(job)) return;
  if (job.spec?.suspend && !wasSuspendedAgain(job))
    await resumeJob(client, job, 'quota', { annotations: { [YIELDS_TO]: null } });
  else await removeMark(client, job, { annotations: { [YIELDS_TO]: null, [OVERRULED]: 'true' } });
}

/**
 * Somebody has applied `suspend: true` as well, or resumed and suspended it while no manager ran. A restored Job has
 * another field manager too, but is new.
 */
function wasSuspendedAgain({ metadata: { generation = 1, managedFields = [] } }: Job): boolean {
  const managers = managedFields
    .filter(
      ({ fieldsV1 }) =>
        (fieldsV1 as { 'f:spec'?: Record<string, unknown> } | undefined)?.['f:spec']?.['f:suspend'],
    )
    .map(({ manager }) => manager);
  return (
    managers.some((manager) => manager !== FIELD_MANAGER) &&
    (generation > 2 || managers.includes(FIELD_MANAGER))
  );
}
