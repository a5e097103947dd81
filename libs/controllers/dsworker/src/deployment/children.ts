import type { Deployment, PodTemplateSpec, Service, ServiceSpec } from '@tutti/kube';
import type { ChildPlan } from '@tutti/runtime';
import { podSpecOf } from '../common/pod-spec.ts';
import {
  imageOf,
  REVISION_KEY,
  runsTemplate,
  serverContainer,
  type Template,
  templateOf,
} from '../common/revision.ts';
import { portsOf, type Server } from '../common/servers.ts';
import type { DeployedSpec } from './kinds.ts';

type Wanted<T extends Deployment | Service> = ReturnType<ChildPlan<T>['wanted']>;

export const deploymentName = ({ app }: Server): string => `${app}-deployment`;
export const serviceName = ({ app }: Server): string => `${app}-service`;

export function deployedTemplate(server: Server, spec: DeployedSpec): Template {
  const { labels, annotations, ...pod } = spec.deployment ?? {};
  return templateOf(server, server.app, { ...spec, pod });
}

/** The revision is on the Deployment too, since a template that the upstream operator wrote cannot gain it unharmed. */
export function isDeployed(template: Template, { metadata, spec }: Deployment): boolean {
  const { metadata: podMetadata, spec: pod } = spec?.template ?? {};
  const revision = podMetadata?.labels?.[REVISION_KEY] ?? metadata.annotations?.[REVISION_KEY];
  return runsTemplate(template, pod, revision, () => true);
}

export function deploymentOf(
  template: Template,
  spec: DeployedSpec,
  stored: Deployment | undefined,
): Wanted<Deployment> {
  const { server, revision } = template;
  const selector = { app: server.app };
  const { maxSurge = 1, maxUnavailable = 0 } = spec.rollout ?? {};
  const kept = stored?.spec && isDeployed(template, stored) ? stored.spec.template : undefined;
  return {
    metadata: {
      labels: { ...spec.deployment?.labels, ...selector },
      annotations: { ...spec.deployment?.annotations, [REVISION_KEY]: revision },
    },
    spec: {
      selector: { matchLabels: selector },
      ...stored?.spec,
      replicas: spec.replicas,
      paused: false,
      strategy: { type: 'RollingUpdate', rollingUpdate: { maxSurge, maxUnavailable } },
      template: kept ? withImage(kept, template) : podTemplateOf(template, stored?.spec?.template),
    },
  };
}

/** The stored annotations stay, so that undoing an edit gives the serving template back after a `rollout restart`. */
function podTemplateOf(template: Template, stored: PodTemplateSpec | undefined): PodTemplateSpec {
  const { server, revision } = template;
  // A server registers its host name for others to call, and that of a Deployment's pod would not resolve.
  const hostname = server.rpc && serviceName(server);
  return {
    metadata: {
      labels: { app: server.app, [REVISION_KEY]: revision },
      annotations: stored?.metadata?.annotations,
    },
    spec: { ...podSpecOf(template), hostname },
  };
}

/** Undoes `kubectl set image`. All else that others add stays, or `kubectl rollout restart` could not work. */
function withImage(stored: PodTemplateSpec, template: Template): PodTemplateSpec {
  const server = serverContainer(template, stored.spec);
  const containers = (stored.spec?.containers ?? []).map((container) =>
    container === server ? { ...container, image: imageOf(template.spec) } : container,
  );
  return { ...stored, spec: { ...stored.spec, containers } };
}

export function serviceOf(
  template: Template,
  spec: DeployedSpec,
  stored: Service | undefined,
): Wanted<Service> {
  const { server } = template;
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
    metadata: { labels: { app: serviceName(server) } },
    spec: { ...stored?.spec, ...exposure, selector: { app: server.app } },
  };
}
