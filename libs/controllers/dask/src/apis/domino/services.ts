import type { ServicePort, ServiceSpec } from '@tutti/kube';
import type { DominoSpec } from './kind.ts';
import { selectorOf } from './naming.ts';

const DEFAULT_PROXY_PORT: ServicePort = { name: 'http-proxy', port: 8899 };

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
export function proxyPorts({ additionalClientPorts = [] }: DominoSpec): ServicePort[] {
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
