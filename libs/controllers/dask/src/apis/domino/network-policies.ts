import type { Labels, LabelSelector, NetworkPolicy } from '@tutti/kube';
import type { RuntimeOptions } from '@tutti/runtime';
import type { DominoSpec } from './kind.ts';
import { type Component, selectorOf } from './naming.ts';
import { proxyPorts } from './services.ts';

type PolicySpec = NonNullable<NetworkPolicy['spec']>;

interface Peer {
  podSelector: LabelSelector;
  namespaceSelector?: LabelSelector;
}

interface Ingress {
  from: Peer[];
  ports: { port?: number | string; protocol?: string }[];
}

export function networkPolicies(
  name: string,
  spec: DominoSpec,
  manager: RuntimeOptions['self'],
): Record<Component, PolicySpec> {
  const { clientLabels, dashboardLabels, dashboardNamespaceLabels = {} } = spec.networkPolicy;
  const scheduler = pods(selectorOf(name, 'scheduler'));
  const workers = pods(selectorOf(name, 'worker'));
  const clients = pods(clientLabels);
  const viewers = pods(dashboardLabels, dashboardNamespaceLabels);
  const managers = manager
    ? [pods(manager.labels, { 'kubernetes.io/metadata.name': manager.namespace })]
    : [];
  return {
    scheduler: policy(scheduler, [
      open(spec.schedulerPort, [clients, workers]),
      open(spec.dashboardPort, [viewers, ...managers]),
    ]),
    worker: policy(workers, [
      open(spec.workerPort, [scheduler, workers, clients]),
      open(spec.nannyPort, [scheduler]),
      open(spec.dashboardPort, [scheduler, viewers]),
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

function open(port: number, from: Peer[]): Ingress {
  return { from, ports: [{ port, protocol: 'TCP' }] };
}

function policy({ podSelector }: Peer, ingress: Ingress[]): PolicySpec {
  return { podSelector, policyTypes: ['Ingress'], ingress };
}
