import { isDnsSubdomain, isLabelValue, type KubeObject } from '@tutti/kube';
import { hashOf } from '@tutti/runtime';
import { API_GROUP } from '../api/common.ts';

export const OPERATION_LABEL = `${API_GROUP}/operation`;
/** Not `metadata.uid`: it can outlast an Operation, and is all that its groups are selected by. */
export const UID_LABEL = `${API_GROUP}/uid`;
export const STEP_LABEL = `${API_GROUP}/taskgroup`;
export const ORDER_LABEL = `${API_GROUP}/order`;

/** Short enough for a label, with the digest. */
const STEM_LENGTH = 52;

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
