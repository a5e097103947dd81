import type { Container, PodSpec } from '@tutti/kube';
import { withPreStopHook } from '../../src/engine/in-pod/pre-stop.ts';
import type { DaskCluster, Scheduler, Template, WorkerGroup } from '../../src/engine/model.ts';

export const SCHEDULER = {
  name: 'calc-scheduler',
  labels: { cluster: 'calc', role: 'scheduler' },
} as Partial<Scheduler> as Scheduler;

export function templateWith(container: Partial<Container>, spec: Partial<PodSpec> = {}): Template {
  const containers = [{ name: 'worker', args: ['dask', 'worker'], ...container }, ...(spec.containers ?? [])];
  return { revision: 'r1', pod: { metadata: { labels: {} }, spec: { ...spec, containers } } };
}

export function groupOf(
  template: ReturnType<WorkerGroup['template']>,
  more: Partial<WorkerGroup> = {},
): WorkerGroup {
  const labels = { cluster: 'calc', role: 'worker', group: 'default' };
  return { container: 'worker', labels, template: () => template, ...more } as WorkerGroup;
}

/** The group's template, as its pods are made. */
export function hooked(group: WorkerGroup): Template {
  const cluster = { scheduler: SCHEDULER, workerGroups: [group] } as DaskCluster;
  return withPreStopHook(cluster).workerGroups[0]!.template(8786) as Template;
}
