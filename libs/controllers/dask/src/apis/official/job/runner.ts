import { isDeleting, type Pod, type PodSpec } from '@tutti/kube';
import { childMetadata, podProblem, Problem, REVISION_KEY, revisionOf, type Wanted } from '@tutti/runtime';
import type { Role, Template } from '../../../engine/model.ts';
import { RESTART_KEY } from '../../../engine/revisions.ts';
import { recordedPod, WantedMetadata } from '../../../engine/wanted-metadata.ts';
import type { DaskJob, JobSpec } from '../kinds.ts';
import { labelsOf, podMetadata } from '../metadata.ts';
import { addressVariable, withEnv } from '../translate.ts';
import { withGate } from './gate.ts';

/** A finalizer that a runner has from its creation until the job's status names it, so that none can run and vanish unseen. */
export const UNRECORDED = 'tutti.operator/unrecorded-runner';

/** As on a Job. */
const DEFAULT_RESTARTS = 6;

export type ContainerStatus = NonNullable<NonNullable<Pod['status']>['containerStatuses']>[number];

/** Each try has a name of its own, so that none is made twice and a failed one's log stays. */
export function runnerNameOf({ metadata, status }: DaskJob): string {
  return `${metadata.name}-runner${status?.retries ? `-${status.retries}` : ''}`;
}

/** The inverse of `runnerNameOf`. Undefined for a name that none of this job's runners can have. */
export function retriesBefore({ metadata }: DaskJob, pod: Pod): number | undefined {
  const [, job, retries = 0] = /^(.*)-runner(?:-([1-9]\d{0,8}))?$/.exec(pod.metadata.name) ?? [];
  return job === metadata.name ? Number(retries) : undefined;
}

export function templateOf(job: DaskJob, spec: JobSpec): Template {
  const metadata = podMetadata(childMetadata(job, spec.job.metadata), roleOf(job).labels);
  const podSpec = withEnv(spec.job.spec, [addressVariable(job, spec.cluster.spec)]);
  const revision = revisionOf({ ...podSpec, restart: metadata.annotations[RESTART_KEY] });
  return { pod: { metadata, spec: podSpec }, revision };
}

export function runnerOf(job: DaskJob, spec: JobSpec, gated: boolean): Wanted<Pod> {
  const template = templateOf(job, spec);
  const { metadata, spec: podSpec } = recordedPod(roleOf(job), template);
  const annotations = { ...metadata.annotations, [REVISION_KEY]: template.revision };
  return {
    metadata: { ...metadata, annotations, finalizers: [UNRECORDED] },
    spec: gated ? withGate(podSpec) : podSpec,
  };
}

export function wantedMetadataOf(job: DaskJob, spec: JobSpec): WantedMetadata {
  return new WantedMetadata(roleOf(job), templateOf(job, spec));
}

function roleOf({ metadata }: DaskJob): Pick<Role, 'labels'> {
  return { labels: labelsOf(metadata.name, 'job-runner') };
}

/** Undefined for a runner of Tutti 0.1.0 or the upstream operator. */
export function revisionOfRunner({ metadata }: Pod): string | undefined {
  return metadata.annotations?.[REVISION_KEY];
}

/**
 * How a runner has ended, if it has. Only the containers in `wanted` count, since a sidecar that was injected
 * keeps the pod Running for ever.
 */
export function endOf(pod: Pod, wanted: PodSpec): 'succeeded' | Problem | undefined {
  const { phase, reason, containerStatuses = [] } = pod.status ?? {};
  const own = containerStatuses.filter(({ name }) => wanted.containers.some((each) => each.name === name));
  const haveExited = own.length > 0 && own.every(({ state }) => state?.terminated);
  const failed = own.find(({ state }) => state?.terminated?.exitCode);
  const { restartPolicy } = pod.spec;
  // A process that traps SIGTERM may exit with 0 too, and a deleted pod does not show whether it had ended before.
  if (phase === 'Succeeded' || (haveExited && !failed && restartPolicy !== 'Always'))
    return isDeleting(pod) ? deleted(pod.metadata.name) : 'succeeded';
  if (phase !== 'Failed' && !(haveExited && restartPolicy === 'Never')) return undefined;
  if (isDeleting(pod)) return deleted(pod.metadata.name);
  const message = failed && !reason ? exitOf(pod, failed) : podProblem(pod)?.message;
  return new Problem('RunnerFailed', message ?? `Pod ${pod.metadata.name} failed`);
}

export function deleted(runner: string): Problem {
  return new Problem('RunnerDeleted', `Pod ${runner} was deleted before it was seen to end`);
}

/** The kubelet restarts a failing container for ever, so the limit has to be kept here. */
export function pastRestartLimit(pod: Pod, backoffLimit: number | undefined): Problem | undefined {
  if (pod.spec.restartPolicy !== 'OnFailure' || isDeleting(pod)) return undefined;
  const { initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
  const isSidecar = ({ name }: ContainerStatus): boolean =>
    pod.spec.initContainers?.find((each) => each.name === name)?.restartPolicy === 'Always';
  const failing = [...initContainerStatuses.filter((each) => !isSidecar(each)), ...containerStatuses].filter(
    (each) => failuresOf(each) > 0,
  );
  const limit = backoffLimit ?? DEFAULT_RESTARTS;
  // A limit that the user did not ask for stops no container that is working, as after a takeover.
  const first = failing.find((each) => backoffLimit !== undefined || failuresOf(each) > each.restartCount);
  if (!first || failing.reduce((sum, each) => sum + failuresOf(each), 0) <= limit) return undefined;
  return new Problem('BackoffLimitExceeded', `${exitOf(pod, first)}, and its ${limit} retries are used up`);
}

function failuresOf({ restartCount, state, lastState }: ContainerStatus): number {
  const exit = state?.waiting ? lastState?.terminated : state?.terminated;
  return restartCount + Number(Boolean(exit?.exitCode));
}

function exitOf({ metadata }: Pod, { name, state, lastState }: ContainerStatus): string {
  const exit = state?.terminated ?? lastState?.terminated;
  const how = exit ? `exited with code ${exit.exitCode} (${exit.reason ?? 'no reason given'})` : 'failed';
  return `Container ${name} of pod ${metadata.name} ${how}`;
}
