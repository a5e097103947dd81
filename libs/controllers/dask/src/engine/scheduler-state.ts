import { isDeleting, type Pod } from '@tutti/kube';
import { findCondition, isPodReady, podProblem, Problem } from '@tutti/runtime';
import type { SchedulerEndpoint } from '../scheduler-api/client.ts';
import { COMM_PORT, DASHBOARD_PORT, type Scheduler, type SchedulerReport } from './model.ts';
import { byName, isRunning } from './pods.ts';
import type { SchedulerObjects } from './scheduler-children.ts';

/** `pods` are those that the cluster owns through its Deployment. */
export function reportScheduler(objects: SchedulerObjects, pods: readonly Pod[]): SchedulerReport {
  const { service, deployment, failure } = objects;
  const { observedGeneration, updatedReplicas = 0, conditions } = deployment?.status ?? {};
  const port = service?.spec?.ports?.find(({ name }) => name === COMM_PORT)?.port;
  const joinable = port !== undefined && deployment !== undefined;
  // Until the Deployment has acted on an edit, the pod that is Ready is the one about to go.
  const settled = observedGeneration === deployment?.metadata.generation && updatedReplicas > 0;
  const ready = joinable && settled && pods.some(isPodReady);

  const refusal = findCondition(conditions, 'ReplicaFailure');
  const trouble =
    refusal?.status === 'True'
      ? new Problem('FailedCreate', `The scheduler's pod cannot be created: ${refusal.message ?? 'refused'}`)
      : pods
          .filter((pod) => !isDeleting(pod))
          .sort(byName)
          .map(podProblem)
          .find(Boolean);
  return { ready, port, joinable, failure, trouble: ready ? undefined : trouble };
}

/** Those that hold a scheduler's state and are not about to lose it. */
export function aliveSchedulers(scheduler: Scheduler, pods: readonly Pod[]): Pod[] {
  return pods.filter((pod) => !isDeleting(pod) && isRunning(pod, scheduler.container)).sort(byName);
}

/** From the pod and not from the spec, which may be ahead of it. */
export function endpointOf(scheduler: Scheduler, pod: Pod): SchedulerEndpoint | Problem {
  const container = pod.spec.containers.find(({ name }) => name === scheduler.container);
  const port = container?.ports?.find(({ name }) => name === DASHBOARD_PORT)?.containerPort;
  if (port === undefined) {
    const message = `Scheduler pod ${pod.metadata.name} has no container port named ${DASHBOARD_PORT}`;
    return new Problem('SchedulerUnreachable', message);
  }
  // A dashboard prefix moves /health too, so the probe has to name it.
  const probed = container?.readinessProbe?.httpGet;
  const onDashboard = probed?.port === DASHBOARD_PORT || probed?.port === port;
  const prefix = onDashboard ? /^((?:\/[\w.~-]+)+)\/health$/.exec(probed.path ?? '')?.[1] : undefined;
  return { pod, port, prefix: prefix ?? '' };
}
