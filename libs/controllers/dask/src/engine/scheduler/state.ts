import { type Container, isDeleting, type Pod } from '@tutti/kube';
import { byName, type EventRecorder, findCondition, isPodReady, podProblem, Problem } from '@tutti/runtime';
import type { SchedulerEndpoint } from '../../scheduler-api/client.ts';
import type { DaskCluster, Scheduler, SchedulerReport } from '../model.ts';
import { isRunning, untilLost } from '../pods.ts';
import type { SchedulerPods } from '../runners.ts';
import type { KeptService } from './service.ts';

const DASK_DEFAULT_PORTS = { comm: 8786, dashboard: 8787 };

export function reportScheduler(
  { name, portNames }: Scheduler,
  { service, failure }: KeptService,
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
  const trouble =
    (lost && stuckTerminating(lost)) ??
    run.trouble ??
    pods
      .filter((pod) => !isDeleting(pod))
      .sort(byName)
      .map(podProblem)
      .find(Boolean);
  return {
    ready,
    pods,
    service,
    port,
    joinable,
    failure: failure ?? run.failure ?? portless,
    trouble: ready ? undefined : trouble,
  };
}

/** No successor is made while it is listed. */
function stuckTerminating({ metadata, spec }: Pod): Problem {
  const message =
    `Scheduler pod ${metadata.name} is still terminating on node ${spec.nodeName ?? '(none)'}. If that node is ` +
    'dead, delete the Node, or the pod with --force';
  return new Problem('SchedulerPodStuck', message);
}

export function announceReplacement(events: EventRecorder, { owner, scheduler }: DaskCluster): void {
  const message = `Replacing scheduler ${scheduler.name} because its template changed. This drops all tasks and results`;
  events.warning(owner, 'ReplacingScheduler', message);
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

/** From the pod and not from the spec, which may be ahead of it. */
export function endpointOf({ container: wanted, portNames }: Scheduler, pod: Pod): SchedulerEndpoint {
  const container = pod.spec.containers.find(({ name }) => name === wanted);
  const argued = Number(/(?:^|:)(\d{1,5})$/.exec(optionOf(container, 'dashboard-address') ?? '')?.[1]);
  const port =
    container?.ports?.find(({ name }) => name === portNames.dashboard)?.containerPort ??
    (argued > 0 && argued < 65_536 ? argued : DASK_DEFAULT_PORTS.dashboard);
  // A dashboard prefix moves /health too, so a probe has to name it.
  const probed = container?.readinessProbe?.httpGet;
  const onDashboard = probed?.port === portNames.dashboard || probed?.port === port;
  const health = onDashboard
    ? probed.path
    : `/${optionOf(container, 'dashboard-prefix') ?? ''}/health`.replace(/\/+/g, '/');
  return { pod, port, prefix: /^((?:\/[\w.~-]+)+)\/health$/.exec(health ?? '')?.[1] ?? '' };
}

function optionOf(container: Container | undefined, option: string): string | undefined {
  const line = [...(container?.command ?? []), ...(container?.args ?? [])].join(' ');
  return new RegExp(`--${option}[= ]+(\\S+)`).exec(line)?.[1];
}
