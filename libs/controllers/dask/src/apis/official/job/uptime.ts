// How long a job's cluster has been up. The longer that is, the less can fail the job.
import { formatTime, type Pod } from '@tutti/kube';
import { findCondition, isPodReady } from '@tutti/runtime';
import type { DaskJob } from '../kinds.ts';
import { daskContainer } from '../translate.ts';
import type { PodsByRole } from './cluster-pods.ts';
import type { ContainerStatus } from './runner.ts';

/** After this long the pods can be made and run. A worker may still be installing packages, with no probe to say so. */
const STARTED_SECONDS = 30;
/** The kubelet, too, forgets a container's crashes after this long. */
const STABLE_SECONDS = 600;

type Role = 'scheduler' | 'worker';

export interface Uptime {
  stage: 'starting' | 'started' | 'stable';
  /** A run is stored when it begins and when it ends, so that a cluster at rest costs no write. */
  fields: { clusterUpTime?: string; longestUpSeconds?: number };
}

/** Whether the status alone says so. The cluster's pods are then of no more interest. */
export function isClusterStable({ status }: DaskJob): boolean {
  return (status?.longestUpSeconds ?? 0) >= STABLE_SECONDS;
}

export function uptimeOf(job: DaskJob, pods: PodsByRole | undefined, now: number): Uptime {
  const { clusterUpTime: stored, longestUpSeconds = 0 } = job.status ?? {};
  const clusterUpTime = upSince(pods);
  const endedMs = stored && stored !== clusterUpTime ? lengthOfRun(timeOf(stored), pods, now) : 0;
  const longest = Math.max(longestUpSeconds, Math.floor(endedMs / 1000));
  if (longest >= STABLE_SECONDS) return { stage: 'stable', fields: { longestUpSeconds: longest } };
  const seconds = Math.max(longest, clusterUpTime ? (now - timeOf(clusterUpTime)) / 1000 : 0);
  return {
    stage: seconds >= STABLE_SECONDS ? 'stable' : seconds >= STARTED_SECONDS ? 'started' : 'starting',
    fields: { clusterUpTime, longestUpSeconds: longest || undefined },
  };
}

/** Since when the scheduler and one worker have run without a break. With no probe, a pod is Ready between crashes. */
function upSince(pods: PodsByRole | undefined): string | undefined {
  const workers = (pods?.workers ?? []).flatMap((pod) => {
    const running = statusOf(pod, 'worker')?.state?.running;
    return running ? [Math.max(timeOf(running.startedAt), readinessChangedAt(pod))] : [];
  });
  const scheduler = pods?.schedulers.find(isPodReady);
  if (!scheduler || workers.length === 0) return undefined;
  return formatTime(new Date(Math.max(readinessChangedAt(scheduler), Math.min(...workers))));
}

/** A run may have ended long ago, while no manager ran, so its length is read from the pods. */
function lengthOfRun(since: number, pods: PodsByRole | undefined, now: number): number {
  const longest = (role: Role, ofRole: Pod[] = []): number => {
    const lengths = ofRole.flatMap((pod) => ranFor(pod, role, since, now) ?? []);
    // Where the pods are gone, the cluster gets the benefit of the doubt.
    return lengths.length > 0 ? Math.max(...lengths) : now - since;
  };
  return Math.min(longest('scheduler', pods?.schedulers), longest('worker', pods?.workers));
}

/** Undefined for a pod that had no part in the run. */
function ranFor(pod: Pod, role: Role, since: number, now: number): number | undefined {
  if (timeOf(pod.status?.startTime) > since) return undefined;
  const { state, lastState } = statusOf(pod, role) ?? {};
  const exit = state?.terminated ?? lastState?.terminated;
  if (!exit || timeOf(exit.finishedAt) < since) return state?.running && now - since;
  // A container that could not be started has no start time, or that of the epoch.
  const startedAt = timeOf(exit.startedAt);
  return startedAt > 0 ? timeOf(exit.finishedAt) - Math.max(startedAt, since) : 0;
}

function statusOf(pod: Pod, role: Role): ContainerStatus | undefined {
  const container = daskContainer(pod.spec, role);
  return pod.status?.containerStatuses?.find(({ name }) => name === container?.name);
}

export function readinessChangedAt({ status }: Pod): number {
  return timeOf(findCondition(status?.conditions, 'Ready')?.lastTransitionTime);
}

export function timeOf(timestamp: string | undefined): number {
  return timestamp ? Date.parse(timestamp) : 0;
}
