import type { Deployment, Pod } from '@tutti/kube';
import { findCondition } from '../objects/conditions.ts';
import { Problem } from '../objects/problem.ts';
import { isPodLive, isPodReady, podProblem } from './pod-state.ts';

const READY_TIMEOUT_MINUTES = 5;

/** Of the oldest pod that has a problem, so that the message stays the same while newer pods come and go. */
export function firstPodProblem(pods: readonly Pod[]): Problem | undefined {
  for (const pod of pods.toSorted((a, b) => byNewest(b, a))) {
    const problem = podProblem(pod);
    if (problem) return problem;
  }
  return undefined;
}

/** For pods whose status names no fault: a failing probe or a missing volume shows only in their Events. */
export function slowStartOf(pods: readonly Pod[], nowMs: number): { problem?: Problem; dueInMs: number } {
  const unready = pods.filter((pod) => isPodLive(pod) && !isPodReady(pod));
  let dueInMs = Infinity;
  for (const { metadata, status } of unready.toSorted((a, b) => byNewest(b, a))) {
    const since = findCondition(status?.conditions, 'Ready')?.lastTransitionTime;
    const leftMs = since ? Date.parse(since) + READY_TIMEOUT_MINUTES * 60_000 - nowMs : Infinity;
    dueInMs = Math.min(dueInMs, leftMs);
    if (leftMs > 0) continue;
    const cause = status?.phase === 'Running' ? 'its probes fail' : 'its containers have not started';
    const message = `Pod ${metadata.name} has not been ready for ${READY_TIMEOUT_MINUTES} minutes: ${cause}. Its Events say why`;
    return { problem: new Problem('PodNotReady', message), dueInMs: Infinity };
  }
  return { dueInMs };
}

/** The API server writes every timestamp in one format, so the text sorts as the time does. */
export function byNewest({ metadata: a }: Pod, { metadata: b }: Pod): number {
  if (a.creationTimestamp !== b.creationTimestamp) return a.creationTimestamp < b.creationTimestamp ? 1 : -1;
  return a.name < b.name ? -1 : 1;
}

/** Why a Deployment cannot create `what`, such as "A pod". */
export function creationProblem({ status }: Deployment, what: string): Problem | undefined {
  const refusal = findCondition(status?.conditions, 'ReplicaFailure');
  if (refusal?.status !== 'True') return undefined;
  return new Problem('FailedCreate', `${what} cannot be created: ${refusal.message ?? 'refused'}`);
}
