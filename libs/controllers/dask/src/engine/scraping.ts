import type { Container } from '@tutti/kube';
import { type Feature, Problem } from '@tutti/runtime';
import { DASK_DEFAULT_PORTS, type DaskCluster, type Role, type Template } from './model.ts';
import { optionOf } from './pods.ts';

/** The chart's PodMonitors read these two. */
const PORT_KEY = 'tutti.operator/metrics-port';
const PATH_KEY = 'tutti.operator/metrics-path';

const LOOPBACK = /^(localhost|127\.[\d.]+|\[?::1\]?)(:|$)/;

export const podMonitor: Feature = {
  name: 'podMonitor',
  description:
    "Annotates each Dask scheduler and worker with where it serves its metrics, so that the chart's " +
    'PodMonitors can scrape it.',
  enabledByDefault: false,
};

export const scrapeAnnotations: Feature = {
  name: 'scrapeAnnotations',
  description: 'Puts the prometheus.io annotations on schedulers and workers.',
  enabledByDefault: false,
};

type RoleName = 'scheduler' | 'worker';

interface Endpoint {
  /** Absent when Dask picks one at random, or no other pod can reach it. */
  port?: string;
  path: string;
}

/** The same cluster, with pods that tell Prometheus where Dask's metrics are. No revision changes. */
export function withScrapeAnnotations(cluster: DaskCluster, features: ReadonlySet<string>): DaskCluster {
  if (!features.has(podMonitor.name) && !features.has(scrapeAnnotations.name)) return cluster;
  const { scheduler, workerGroups } = cluster;
  const annotated = (
    template: Template | Problem,
    { container }: Role,
    role: RoleName,
  ): Template | Problem => {
    if (template instanceof Problem) return template;
    const { metadata, spec } = template.pod;
    const dask = spec.containers.find(({ name }) => name === container);
    // In each API, workers give their dashboard's port the same name as the scheduler does.
    const endpoint = { port: portOf(dask, role, scheduler.portNames.dashboard), path: pathOf(dask, role) };
    const annotations = {
      ...(features.has(podMonitor.name) && forPodMonitor(endpoint)),
      ...(features.has(scrapeAnnotations.name) && forPrometheus(endpoint, metadata.annotations)),
      ...metadata.annotations,
    };
    return { ...template, pod: { spec, metadata: { ...metadata, annotations } } };
  };
  return {
    ...cluster,
    scheduler: { ...scheduler, template: annotated(scheduler.template, scheduler, 'scheduler') },
    workerGroups: workerGroups.map((group) => ({
      ...group,
      template: (port) => annotated(group.template(port), group, 'worker'),
    })),
  };
}

function forPodMonitor({ port, path }: Endpoint): Record<string, string> {
  return port ? { [PORT_KEY]: port, [PATH_KEY]: path } : {};
}

function forPrometheus({ port, path }: Endpoint, users: Record<string, string> = {}): Record<string, string> {
  const chosen = users['prometheus.io/port'] ?? port;
  // Without a port, Prometheus would try each that the pod declares, Dask's own protocol among them.
  if (!chosen) return {};
  return {
    'prometheus.io/scrape': 'true',
    'prometheus.io/port': chosen,
    // Another port may be a sidecar's, which knows nothing of Dask's prefix.
    ...(chosen === port && { 'prometheus.io/path': path }),
  };
}

function portOf(container: Container | undefined, role: RoleName, portName: string): string | undefined {
  const address = expandedOption(container, 'dashboard-address');
  // Dask listens on each address of a list.
  const reachable = address?.split(',').find((each) => !LOOPBACK.test(each));
  if (address !== undefined && reachable === undefined) return undefined;
  const named = container?.ports?.find(({ name }) => name === portName)?.containerPort;
  if (named) return String(named);
  if (reachable === undefined) return role === 'scheduler' ? String(DASK_DEFAULT_PORTS.dashboard) : undefined;
  const port = Number(/(?:^|:)(\d+)$/.exec(reachable)?.[1]);
  return port > 0 && port < 65_536 ? String(port) : undefined;
}

/** A prefix moves every route of a scheduler. A worker takes the option too, and ignores it. */
function pathOf(container: Container | undefined, role: RoleName): string {
  if (role === 'worker') return '/metrics';
  // The probe also tells of a prefix that a start script sets.
  const probed = /^(.*)\/health$/.exec(container?.readinessProbe?.httpGet?.path ?? '')?.[1];
  const prefix = [expandedOption(container, 'dashboard-prefix'), probed].find(
    (each) => each !== undefined && !each.includes('$'),
  );
  return `/${prefix ?? ''}/metrics`.replace(/\/+/g, '/');
}

/** With the variables filled in whose value the template gives. */
function expandedOption(container: Container | undefined, option: string): string | undefined {
  return optionOf(container, option)?.replace(
    /\$[({]?(\w+)[)}]?/g,
    (reference, variable) => container?.env?.findLast(({ name }) => name === variable)?.value ?? reference,
  );
}
