import type { Labels } from '@tutti/kube';
import { hashOf } from '@tutti/runtime';
import type { Candidate } from '../queue/verdict.ts';

/** Its value is the same on all that stands for one gang. */
export const GANG_LABEL = 'tutti.operator/scale-up';

/** A restore drops owner references, so nothing would ever delete what it brought back. */
export const NOT_BACKED_UP: Labels = { 'velero.io/exclude-from-backup': 'true' };

/** The same for as long as the group exists, and a valid label value. */
export function gangTagOf({ id, group }: Pick<Candidate, 'id' | 'group'>): string {
  return hashOf([id, group.uid]);
}
