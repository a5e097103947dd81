import type { KubeObject } from '@tutti/kube';
import { API_GROUP, type ExecutionMode } from '../api/common.ts';

/** On a task that a group has made or claimed: that group's name. It outlasts the owner reference. */
export const GROUP_ANNOTATION = 'tutti.operator/task-group';

/** On a task without a stamp, which cannot be given one: the mode of the group that claimed it. */
export const INHERITED_MODE_ANNOTATION = 'tutti.operator/inherited-mode';

type Stampable = KubeObject & { spec?: { executionMode?: string } };

/** An Operation's labels pass to all that is made for it, and stay when it has gone. */
export function hasOperationLabels({ metadata: { labels = {} } }: KubeObject): boolean {
  return `${API_GROUP}/operation` in labels || `${API_GROUP}/uid` in labels;
}

/** The mode written on a child. It is text, since it may have been stored before any check. */
export function declaredMode({ spec, metadata }: Stampable): string | undefined {
  return spec?.executionMode ?? metadata.annotations?.[INHERITED_MODE_ANNOTATION];
}

/** Undefined when a parent made it and took the mode along: it may have been a dry run. */
export function modeOfOrphan(orphan: Stampable): string | undefined {
  const madeByParent = hasOperationLabels(orphan) || GROUP_ANNOTATION in (orphan.metadata.annotations ?? {});
  return declaredMode(orphan) ?? (madeByParent ? undefined : ('Auto' satisfies ExecutionMode));
}
