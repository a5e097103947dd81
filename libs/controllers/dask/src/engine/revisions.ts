import { revisionOf } from '@tutti/runtime';
import type { Template } from './model.ts';

/** The one annotation of a pod template whose edit replaces the pods. Its value is the user's, such as a checksum. */
export const RESTART_KEY = 'tutti.operator/restart';

/**
 * The revisions of a template. `inputs` are all that its pods are made from, but for labels and annotations.
 * `releasedInputs` are what commit 5497f89 digested.
 */
export function revisionsOf(
  inputs: object,
  annotations: Record<string, string> | undefined,
  releasedInputs: unknown,
): Pick<Template, 'revision' | 'releasedRevision'> {
  return {
    revision: revisionOf({ ...inputs, restart: annotations?.[RESTART_KEY] }),
    releasedRevision: () => revisionOf(releasedInputs),
  };
}

/** A child with no revision is the upstream operator's. It counts as up to date, so that a takeover restarts nothing. */
export function isRevisionOf(template: Template, revision: string | undefined): boolean {
  return (
    revision === undefined || revision === template.revision || revision === template.releasedRevision?.()
  );
}
