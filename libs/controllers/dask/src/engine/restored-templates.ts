// A restore brings a cluster back before its Deployment or StatefulSet, but after their pods. If Tutti created the
// workload with today's template, Kubernetes would replace a restored pod that an earlier version or an upstream
// operator had made. So the workload is created as it was, and edits then reach it as they reach any other.
import {
  compileSelector,
  type Deployment,
  isDeleting,
  type KubeClient,
  type KubeObject,
  type Pod,
  type ReplicaSet,
  ReplicaSets,
  type Resource,
} from '@tutti/kube';
import { controllerOf, isRestored, REVISION_KEY } from '@tutti/runtime';
import type { Role } from './model.ts';
import { hasLabels } from './pods.ts';
import { BASELINE_KEY } from './wanted-metadata.ts';

type PodTemplate = NonNullable<Deployment['spec']>['template'];

interface ControllerRevision extends KubeObject {
  data?: { spec?: { template?: PodTemplate } };
}

export const ControllerRevisions: Resource<ControllerRevision> = {
  group: 'apps',
  version: 'v1',
  kind: 'ControllerRevision',
  plural: 'controllerrevisions',
  namespaced: true,
};

export interface RestoredTemplate {
  template: PodTemplate;
  /** Kubernetes copies a workload's annotations to its ReplicaSet or ControllerRevision. These describe the template. */
  annotations: Record<string, string>;
}

/** A restored object is at its first generation. After an edit, an orphan may be from before that edit. */
export function mayBeRestored({ metadata }: KubeObject): boolean {
  return metadata.generation === 1;
}

/** The template of the ReplicaSet that runs the role's pod and has no Deployment. */
export async function restoredDeploymentTemplate(
  client: KubeClient,
  owner: KubeObject,
  { name, labels }: Role,
  cached: () => readonly ReplicaSet[],
): Promise<RestoredTemplate | undefined> {
  if (!mayBeRestored(owner)) return undefined;
  // The cache may not show yet what was restored a moment ago.
  const replicaSets = isRestored(owner)
    ? await client.list(ReplicaSets, {
        namespace: owner.metadata.namespace,
        labelSelector: compileSelector({ matchLabels: labels }).text,
      })
    : cached();
  const found = replicaSets
    .filter(hasLabels(labels))
    .find((each) => isOrphan(each) && each.metadata.name.startsWith(`${name}-`) && each.spec?.replicas);
  return found && { template: deploymentTemplateOf(found), annotations: recordsOf(found) };
}

/** The template from which a StatefulSet made this pod, if both the pod and its revision have lost that set. */
export async function restoredSetTemplate(
  client: KubeClient,
  pod: Pod,
): Promise<RestoredTemplate | undefined> {
  const { namespace, labels } = pod.metadata;
  const name = labels?.['controller-revision-hash'];
  const revision = name ? await client.find(ControllerRevisions, { namespace, name }) : undefined;
  const template = revision?.data?.spec?.template;
  if (!revision || !template || !isOrphan(revision)) return undefined;
  // The data is a patch, so it also has a directive.
  return { template: { metadata: template.metadata, spec: template.spec }, annotations: recordsOf(revision) };
}

/** A ReplicaSet's template, as its Deployment has it. */
export function deploymentTemplateOf({ spec }: ReplicaSet): PodTemplate {
  const { 'pod-template-hash': hash, ...labels } = spec?.template?.metadata?.labels ?? {};
  return { ...spec?.template, metadata: { ...spec?.template?.metadata, labels } };
}

function isOrphan(object: KubeObject): boolean {
  return !controllerOf(object) && !isDeleting(object);
}

function recordsOf({ metadata }: KubeObject): Record<string, string> {
  const isRecord = ([key]: [string, string]): boolean => key === REVISION_KEY || key === BASELINE_KEY;
  return Object.fromEntries(Object.entries(metadata.annotations ?? {}).filter(isRecord));
}
