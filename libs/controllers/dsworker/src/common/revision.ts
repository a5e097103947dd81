import type { Container, EnvVar, PodSpec } from '@tutti/kube';
import { contains, hashOf } from '@tutti/runtime';
import type { ServerSpec } from './spec-schema.ts';
import { datasourceEnv, findVariable, REGISTRY_VARIABLE } from './environment.ts';
import { dnsLabelOf } from './names.ts';
import type { Server } from './servers.ts';

export const REVISION_KEY = 'tutti.operator/revision';
export const REVISION_VARIABLE = 'TUTTI_ENV_REVISION';
export const LOG_VOLUME = 'ds-log';
export const LIB_VOLUME = 'ds-soft';

/** What an object's pods should be. The digests are stored in pods, so their inputs must never change. */
export interface Template {
  server: Server;
  containerName: string;
  spec: ServerSpec;
  /** Goes in a label, which metrics and log shippers copy, so it covers nothing that may be a secret. */
  revision: string;
  /** Covers the rest, and goes in the container's environment, beside the values that it digests. */
  envRevision: string;
}

export function templateOf(server: Server, name: string, spec: ServerSpec): Template {
  const { repository, version, zookeeper_connect, log_pvc_name, lib_pvc_name, datasource } = spec;
  const { envs = [], initContainers = [], ...policy } = spec.pod ?? {};
  const namesOf = (items: readonly { name: string }[]): string[] => items.map((item) => item.name);
  const revision = hashOf({
    ...withoutEmpty({ repository, version, zookeeper_connect, log_pvc_name, lib_pvc_name }),
    pod: withoutEmpty({ ...policy, envs: namesOf(envs), initContainers: namesOf(initContainers) }),
  });
  const envRevision = hashOf({ datasource, envs, ...withoutEmpty({ initContainers }) });
  return { server, containerName: dnsLabelOf(name), spec, revision, envRevision };
}

export function imageOf({ repository, version }: ServerSpec): string {
  return `${repository}:${version}`;
}

/** Admission may put a sidecar in front of it. */
export function serverContainer(
  { containerName }: Template,
  pod: PodSpec | undefined,
): Container | undefined {
  return pod?.containers.find(({ name }) => name === containerName);
}

/**
 * Whether a pod, or a Deployment's template, runs what the spec asks. `revision` is the one recorded for it. One that
 * the upstream operator made has none at first, and then `matchesElsewhere` judges what only its kind knows.
 */
export function runsTemplate(
  template: Template,
  pod: PodSpec | undefined,
  revision: string | undefined,
  matchesElsewhere: () => boolean,
): boolean {
  const container = serverContainer(template, pod);
  if (!container) return false;
  const envRevision = findVariable(container.env, REVISION_VARIABLE)?.value;
  if (envRevision !== undefined)
    return revision === template.revision && envRevision === template.envRevision;

  // The upstream operator made it. It can gain a revision without a restart, but no variable.
  if (!hasUpstreamEnv(template.spec, container)) return false;
  if (revision) return revision === template.revision;
  return hasUpstreamSettings(template.spec, pod, container) && matchesElsewhere();
}

function hasUpstreamEnv(spec: ServerSpec, container: Container): boolean {
  const wanted: EnvVar[] = [
    { name: REGISTRY_VARIABLE, value: spec.zookeeper_connect },
    ...datasourceEnv(spec.datasource),
    ...(spec.pod?.envs ?? []),
  ];
  return wanted.every(({ name }) => {
    const [ours, theirs] = [findVariable(wanted, name), findVariable(container.env, name)];
    return (
      (ours?.value ?? '') === (theirs?.value ?? '') &&
      Boolean(ours?.valueFrom) === Boolean(theirs?.valueFrom) &&
      contains(theirs?.valueFrom, ours?.valueFrom)
    );
  });
}

/**
 * Admission adds tolerations, resources and more to a pod, so having more than the spec asks is a match. The
 * upstream operator never applied the annotations or the security context.
 */
function hasUpstreamSettings(spec: ServerSpec, pod: PodSpec | undefined, container: Container): boolean {
  const { labels, annotations, securityContext, envs, resources, volumeMounts, ...settings } = spec.pod ?? {};
  return contains(pod, settings) && contains(container, { image: imageOf(spec), resources, volumeMounts });
}

/** Go clients write `resources: {}` where people write nothing, and that is no reason to restart. */
function withoutEmpty(fields: Record<string, string | number | object | undefined>): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(fields).filter(
      ([, value]) => typeof value === 'number' || Object.keys(value ?? {}).length > 0,
    ),
  );
}
