import { type Deployment, Deployments, type Service, Services, type ServiceSpec } from '@tutti/kube';
import { type ChildPlan, REVISION_KEY } from '@tutti/runtime';
import { podSpecOf } from '../server/pod-spec.ts';
import { type Running, runningOf, runsTemplate, type Template } from '../server/revision.ts';
import { portsOf, type Server } from '../server/servers.ts';

type Plan<T extends Deployment | Service> = Omit<ChildPlan<T>, 'owner' | 'ownerKind'>;

/** Variables' values, and all of an init container but its name. */
const MAY_BE_SECRET = /\.env\[.*\]\.value|\.initContainers\[[^\]]*\]\.(?!name$)/s;

export const deploymentName = ({ app }: Server): string => `${app}-deployment`;
export const serviceName = ({ app }: Server): string => `${app}-service`;

/** The revision is on the Deployment too, since adding it to the upstream operator's template would restart the pods. */
export function runningIn({ metadata, spec }: Deployment): Running {
  const running = runningOf(spec?.template ?? {});
  return { ...running, revision: running.revision ?? metadata.annotations?.[REVISION_KEY] };
}

export function deploymentPlan(template: Template): Plan<Deployment> {
  const { server, spec, revision } = template;
  const selector = { app: server.app };
  const { maxSurge = 1, maxUnavailable = 0 } = spec.rollout ?? {};
  return {
    kind: Deployments,
    name: deploymentName(server),
    adoptable: (orphan) => orphan.spec?.selector.matchLabels?.app === server.app,
    keep: ['spec.selector'],
    confidential: MAY_BE_SECRET,
    rollOut: (stored) => !runsTemplate(template, runningIn(stored)),
    wanted: () => ({
      metadata: {
        labels: { ...spec.deployment?.labels, ...selector },
        annotations: { ...spec.deployment?.annotations, [REVISION_KEY]: revision },
      },
      spec: {
        selector: { matchLabels: selector },
        replicas: spec.replicas,
        paused: false,
        strategy: { type: 'RollingUpdate', rollingUpdate: { maxSurge, maxUnavailable } },
        template: {
          metadata: { labels: { ...selector, [REVISION_KEY]: revision } },
          // A server registers its host name for others to call, and that of a Deployment's pod would not resolve.
          spec: { ...podSpecOf(template), hostname: server.rpc && serviceName(server) },
        },
      },
    }),
  };
}

export function servicePlan({ server, spec }: Template): Plan<Service> {
  const name = serviceName(server);
  const { http, rpc } = portsOf(server, spec.deployment?.envs);
  const nodePort = spec.node_port === 0 ? undefined : spec.node_port;
  // The alert server is called by other servers, and the API server by people.
  const exposure: ServiceSpec = server.rpc
    ? { type: 'ClusterIP', ports: [{ port: server.rpc.port, targetPort: rpc }] }
    : {
        type: nodePort ? 'NodePort' : 'LoadBalancer',
        ports: [{ port: server.httpPort, targetPort: http, nodePort }],
      };
  return {
    kind: Services,
    name,
    adoptable: (orphan) => orphan.metadata.labels?.app === name,
    wanted: () => ({
      metadata: { labels: { app: name } },
      spec: { ...exposure, selector: { app: server.app } },
    }),
  };
}
