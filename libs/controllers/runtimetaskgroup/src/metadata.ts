import {
  isDnsSubdomain,
  isLabelValue,
  type KubeObject,
  type OwnerReference,
  type Resource,
} from '@tutti/kube';
import { APPROVED_ANNOTATION, controllerOf, hashOf, refersTo } from '@tutti/runtime';
import { API_GROUP } from './api/common.ts';

/**
 * On a group or an Operation, it makes deletion wait for running commands. On a task it also keeps the outcome readable
 * until the group has recorded it. A foreground deletion deletes children first, so only the task's makes that wait.
 */
export const FINALIZER = 'tutti.operator/unfinished-work';
/** Keeps a group until its Operation has recorded its outcome. The group removes `FINALIZER` on its own. */
export const STEP_FINALIZER = 'tutti.operator/unrecorded-step';
/** On a task from its first attempt: its deletion waits for a running command, and undoes its cordon. */
export const TASK_FINALIZER = 'tutti.operator/node-work';

/** On a task that a group has made or adopted: that group's name. It outlasts the owner reference. */
export const GROUP_ANNOTATION = 'tutti.operator/task-group';

/** What a backup must keep of the status, as JSON. */
export const WORK_ANNOTATION = 'tutti.operator/work';

export const OPERATION_LABEL = `${API_GROUP}/operation`;
/** Not `metadata.uid`: it can outlast an Operation, and is all that its groups are selected by. */
export const UID_LABEL = `${API_GROUP}/uid`;
export const STEP_LABEL = `${API_GROUP}/taskgroup`;
export const ORDER_LABEL = `${API_GROUP}/order`;

/** Short enough for a label, with the digest. */
const STEM_LENGTH = 52;

/** An Operation's labels pass to all that is made for it, and stay when it has gone. */
export function hasOperationLabels({ metadata: { labels = {} } }: KubeObject): boolean {
  return OPERATION_LABEL in labels || UID_LABEL in labels;
}

export function isApproved({ metadata }: KubeObject): boolean {
  return metadata.annotations?.[APPROVED_ANNOTATION] === 'true';
}

/** The controller reference, if it names this kind. */
export function ownerOf(child: KubeObject, kind: Resource): OwnerReference | undefined {
  const reference = controllerOf(child);
  return reference && refersTo(reference, kind) ? reference : undefined;
}

function substituteFor(text: string): string {
  const stem = text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .slice(0, STEM_LENGTH);
  return `${stem.replace(/-$/, '')}-${hashOf(text)}`.replace(/^-/, '');
}

export function labelValueFor(text: string): string {
  return isLabelValue(text) ? text : substituteFor(text);
}

/** Upstream's name wherever that is valid. */
export function groupName({ metadata }: KubeObject, order: string, step: string): string {
  const name = `${metadata.name}-${order}-${step}`;
  return isDnsSubdomain(name) ? name : substituteFor(name);
}
