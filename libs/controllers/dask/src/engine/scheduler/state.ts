import { isDeleting, type Pod, type Service } from '@tutti/kube';
import { byName, findCondition, isPodReady, podProblem, Problem } from '@tutti/runtime';
import type { Written } from '../children.ts';
import { DASK_DEFAULT_PORTS, type Scheduler, type SchedulerReport } from '../model.ts';
import { isRunning, untilLost } from '../pods.ts';
import type { SchedulerPods } from '../runners.ts';

export function reportScheduler(
  { name, portNames }: Scheduler,
  { child: service, problem }: Written<Service>,
  { owned, pods, settled, ...run }: SchedulerPods,
  now: number,
): SchedulerReport {
  const ports = service?.spec?.ports ?? [];
  const port = (
    ports.find((each) => each.name === portNames.comm) ??
    ports.find((each) => each.port === DASK_DEFAULT_PORTS.comm)
  )?.port;
  const portless =
    service && port === undefined
      ? new Problem('InvalidSpec', `Service ${name} needs a port named ${portNames.comm}`, { terminal: true })
      : undefined;
  const joinable = port !== undefined && owned;
  const ready = joinable && settled && pods.some(isPodReady);
  const lost = pods.find((pod) => untilLost(pod, now) <= 0);
  const warning =
    (lost && stuckTerminating(lost)) ??
    run.warning ??
    pods
      .filter((pod) => !isDeleting(pod))
      .sort(byName)
      .map(podProblem)
      .find(Boolean);
  return {
    ready,
    pods,
    port,
    joinable,
    editWaiting: run.editWaiting,
    metadata: run.metadata,
    problem: problem ?? run.problem ?? portless,
    warning: ready ? undefined : warning,
  };
}

/** No successor is made while it is listed. */
function stuckTerminating({ metadata, spec }: Pod): Problem {
  const message =
    `Scheduler pod ${metadata.name} is still terminating on node ${spec.nodeName ?? '(none)'}. If that node is ` +
    'dead, delete the Node, or the pod with --force';
  return new Problem('SchedulerPodStuck', message);
}

/** Those that hold a scheduler's state and are not about to lose it. */
export function aliveSchedulers(scheduler: Scheduler, pods: readonly Pod[]): Pod[] {
  return pods.filter((pod) => !isDeleting(pod) && isRunning(pod, scheduler.container)).sort(byName);
}

/** Whether the Service has led to this run of the scheduler at any time. If not, it was given no work. */
export function mayHaveServed({ container, service }: Scheduler, { status }: Pod): boolean {
  const ready = findCondition(status?.conditions, 'Ready');
  const startedAt = status?.containerStatuses?.find(({ name }) => name === container)?.state?.running
    ?.startedAt;
  if (service.publishNotReadyAddresses || ready?.status !== 'False') return true;
  return !(Date.parse(ready.lastTransitionTime ?? '') <= Date.parse(startedAt ?? ''));
}
