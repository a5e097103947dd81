import type { Deployment, Pod } from '@tutti/kube';
import { creationProblem, findCondition, isPodLive, isPodReady, Problem, stallOf } from '@tutti/runtime';
import type { Template } from '../common/revision.ts';
import type { Census } from '../common/status.ts';
import { isDeployed } from './children.ts';

export function censusOf(template: Template | undefined, deployment: Deployment | undefined): Census {
  if (!deployment) return { live: 0, ready: 0, updated: template && 0 };
  const { metadata, status } = deployment;
  const { replicas = 0, readyReplicas = 0, updatedReplicas = 0, observedGeneration } = status ?? {};
  const updated = template && (isDeployed(template, deployment) ? updatedReplicas : 0);
  const census = { live: replicas, ready: readyReplicas, updated };
  if (observedGeneration === metadata.generation) return census;
  // Its counts still speak of the spec before.
  const message = `Waiting for Kubernetes to act on Deployment ${metadata.name}`;
  return { ...census, waiting: { reason: 'DeploymentPending', message } };
}

/** Why a Deployment is not getting ready, by its pods or else by its own conditions. */
export function troubleOf(deployment: Deployment, pods: readonly Pod[]): Problem | undefined {
  const { metadata, status } = deployment;
  if (status?.observedGeneration !== metadata.generation) return undefined;
  const stall =
    stallOf(pods.filter((pod) => isPodLive(pod) && !isPodReady(pod))) ?? creationProblem(deployment, 'A pod');
  if (stall) return stall;
  const { reason, message = '' } = findCondition(status?.conditions, 'Progressing') ?? {};
  return reason === 'ProgressDeadlineExceeded' ? new Problem(reason, message) : undefined;
}
