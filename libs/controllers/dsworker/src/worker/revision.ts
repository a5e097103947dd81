import type { Container, EnvVar, Labels, Pod } from '@tutti/kube';
import { contains, hashOf } from '@tutti/runtime';
import { datasourceEnv, findVariable, REGISTRY_VARIABLE } from '../common/environment.ts';
import { dnsLabelOf } from '../common/names.ts';
import type { WorkerSpec } from './kind.ts';
import { memberLabels } from './membership.ts';

export const REVISION_LABEL = 'tutti.operator/revision';
export const REVISION_VARIABLE = 'TUTTI_ENV_REVISION';
export const VERSION_LABEL = 'ds-version';
export const LOG_VOLUME = 'ds-log';
export const LIB_VOLUME = 'ds-soft';

/** What a DSWorker's pods should be. The digests are stored in pods, so their inputs must never change. */
export interface Template {
  workerName: string;
  spec: WorkerSpec;
  /** Goes in a label, which metrics and log shippers copy, so it covers nothing that may be a secret. */
  revision: string;
  /** Covers the rest, and goes in the container's environment, beside the values that it digests. */
  envRevision: string;
}

export function templateOf(workerName: string, spec: WorkerSpec): Template {
  const { repository, version, zookeeper_connect, log_pvc_name, lib_pvc_name, datasource } = spec;
  const { envs = [], ...policy } = spec.pod ?? {};
  const revision = hashOf({
    ...withoutEmpty({ repository, version, zookeeper_connect, log_pvc_name, lib_pvc_name }),
    pod: withoutEmpty({ ...policy, envs: envs.map(({ name }) => name) }),
  });
  return { workerName, spec, revision, envRevision: hashOf({ datasource, envs }) };
}

export function imageOf({ repository, version }: WorkerSpec): string {
  return `${repository}:${version}`;
}

/** Admission may put a sidecar in front of it. */
export function workerContainer(workerName: string, pod: Pod): Container | undefined {
  const name = dnsLabelOf(workerName);
  return pod.spec.containers.find((container) => container.name === name);
}

export function isCurrent(template: Template, pod: Pod): boolean {
  const container = workerContainer(template.workerName, pod);
  if (!container) return false;
  const revision = pod.metadata.labels?.[REVISION_LABEL];
  const envRevision = findVariable(container.env, REVISION_VARIABLE)?.value;
  if (envRevision !== undefined)
    return revision === template.revision && envRevision === template.envRevision;

  // The upstream operator made it. A running pod can gain a label, but no variable.
  if (!hasUpstreamEnv(template.spec, container)) return false;
  return revision ? revision === template.revision : hasUpstreamSettings(template.spec, pod, container);
}

/** The labels that a pod lacks. The revision is among them only if the pod is known to match it. */
export function missingLabels(template: Template, pod: Pod): Labels {
  const wanted = {
    ...memberLabels(template.workerName),
    ...(isCurrent(template, pod) && { [REVISION_LABEL]: template.revision }),
  };
  return Object.fromEntries(
    Object.entries(wanted).filter(([key, value]) => pod.metadata.labels?.[key] !== value),
  );
}

function hasUpstreamEnv(spec: WorkerSpec, container: Container): boolean {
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

/** Admission adds tolerations, resources and more to a pod, so having more than the spec asks is a match. */
function hasUpstreamSettings(spec: WorkerSpec, pod: Pod, container: Container): boolean {
  const { labels, nodeSelector, affinity, tolerations, resources } = spec.pod ?? {};
  const builtIn = memberLabels('');
  const wantedLabels = Object.entries({ ...labels, [VERSION_LABEL]: spec.version });
  const claimOf = (volume: string): string =>
    pod.spec.volumes?.find(({ name }) => name === volume)?.persistentVolumeClaim?.claimName ?? '';
  return (
    container.image === imageOf(spec) &&
    claimOf(LOG_VOLUME) === (spec.log_pvc_name ?? '') &&
    claimOf(LIB_VOLUME) === (spec.lib_pvc_name ?? '') &&
    wantedLabels.every(([key, value]) => key in builtIn || pod.metadata.labels?.[key] === value) &&
    contains(pod.spec, { nodeSelector, affinity, tolerations }) &&
    contains(container.resources, resources)
  );
}

/** Go clients write `resources: {}` where people write nothing, and that is no reason to restart. */
function withoutEmpty(fields: Record<string, string | object | undefined>): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(fields).filter(([, value]) => Object.keys(value ?? {}).length > 0),
  );
}
