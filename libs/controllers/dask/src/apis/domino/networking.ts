import type { Labels, LabelSelector, NetworkPolicy, Pod, ServicePort, ServiceSpec } from '@tutti/kube';
import type { RuntimeOptions } from '@tutti/runtime';
import { RELAY_ROLE } from '../../engine/in-pod/relay-pod.ts';
import { hasLabels } from '../../engine/pods.ts';
import { containerIn } from '../../engine/scheduler/revision.ts';
import type { DominoSpec } from './kind.ts';
import { type Component, selectorOf } from './naming.ts';
import { CONTAINER } from './templates.ts';

const DEFAULT_PROXY_PORT: ServicePort = { name: 'http-proxy', port: 8899 };

type PolicySpec = NonNullable<NetworkPolicy['spec']>;

interface Peer {
  podSelector: LabelSelector;
  namespaceSelector?: LabelSelector;
}

interface Ingress {
  from: Peer[];
  ports: { port?: number | string; protocol?: string }[];
}

export function schedulerService(name: string, spec: DominoSpec): ServiceSpec {
  return headless(name, 'scheduler', { serve: spec.schedulerPort, dashboard: spec.dashboardPort });
}

export function workerService(
  name: string,
  { workerPort, nannyPort, dashboardPort }: DominoSpec,
): ServiceSpec {
  return headless(name, 'worker', { worker: workerPort, nanny: nannyPort, dashboard: dashboardPort });
}

/** Leads from the cluster back to its clients. */
export function proxyService(spec: DominoSpec): ServiceSpec {
  return { type: 'ClusterIP', selector: spec.networkPolicy.clientLabels, ports: proxyPorts(spec) };
}

/** Go clients write 0 for a `targetPort` that they leave out. */
function proxyPorts({ additionalClientPorts = [] }: DominoSpec): ServicePort[] {
  return (additionalClientPorts.length > 0 ? additionalClientPorts : [DEFAULT_PROXY_PORT]).map((port) => ({
    ...port,
    protocol: port.protocol || 'TCP',
    targetPort: port.targetPort || port.port,
  }));
}

function headless(name: string, role: 'scheduler' | 'worker', ports: Record<string, number>): ServiceSpec {
  return {
    type: 'ClusterIP',
    clusterIP: 'None',
    selector: selectorOf(name, role),
    ports: Object.entries(ports).map(([targetPort, port]) => ({
      name: `tcp-${targetPort}`,
      port,
      protocol: 'TCP',
      targetPort,
    })),
  };
}

/** The ports of `running` stay open, since a worker from before an edit hands its results over on them. */
export function networkPolicies(
  name: string,
  spec: DominoSpec,
  manager: RuntimeOptions['self'],
  running: readonly Pod[],
): Record<Component, PolicySpec> {
  const { clientLabels, dashboardLabels, dashboardNamespaceLabels = {} } = spec.networkPolicy;
  const scheduler = pods(selectorOf(name, 'scheduler'));
  const workers = pods(selectorOf(name, 'worker'));
  const relays = pods({ ...selectorOf(name), 'app.kubernetes.io/component': RELAY_ROLE });
  const clients = pods(clientLabels);
  const viewers = pods(dashboardLabels, dashboardNamespaceLabels);
  const managers = manager
    ? [pods(manager.labels, { 'kubernetes.io/metadata.name': manager.namespace })]
    : [];
  const inUse = (role: 'scheduler' | 'worker', port: string): number[] =>
    running
      .filter(hasLabels(selectorOf(name, role)))
      .flatMap((pod) => containerIn(pod.spec, CONTAINER)?.ports ?? [])
      .flatMap((each) => (each.name === port ? each.containerPort : []));
  return {
    scheduler: policy(scheduler, [
      open([spec.schedulerPort, ...inUse('scheduler', 'serve')], [clients, workers, relays, ...managers]),
      open([spec.dashboardPort, ...inUse('scheduler', 'dashboard')], [viewers]),
    ]),
    worker: policy(workers, [
      open([spec.workerPort, ...inUse('worker', 'worker')], [scheduler, workers, clients]),
      open([spec.nannyPort, ...inUse('worker', 'nanny')], [scheduler]),
      open([spec.dashboardPort, ...inUse('worker', 'dashboard')], [scheduler, viewers]),
    ]),
    proxy: policy(clients, [
      {
        from: [pods(selectorOf(name))],
        ports: proxyPorts(spec).map(({ targetPort, protocol }) => ({ port: targetPort, protocol })),
      },
    ]),
  };
}

/** In the policy's own namespace, unless namespace labels are given. */
function pods(matchLabels: Labels, namespaceLabels?: Labels): Peer {
  return {
    podSelector: { matchLabels },
    namespaceSelector: namespaceLabels && { matchLabels: namespaceLabels },
  };
}

function open(ports: number[], from: Peer[]): Ingress {
  return {
    from,
    ports: [...new Set(ports)].sort((a, b) => a - b).map((port) => ({ port, protocol: 'TCP' })),
  };
}

function policy({ podSelector }: Peer, ingress: Ingress[]): PolicySpec {
  return { podSelector, policyTypes: ['Ingress'], ingress };
}
