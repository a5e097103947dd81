import { parseQuantity } from '@tutti/kube';
import { QUANTITY_FIELDS } from '../objects/compare.ts';
import { hashOf } from '../objects/naming.ts';

/** The label or annotation in which a child holds its revision. */
export const REVISION_KEY = 'tutti.operator/revision';

/** Their keys are the user's, and '' is a value. */
const TEXT_MAPS = new Set(['labels', 'annotations', 'globalLabels', 'nodeSelector', 'matchLabels']);
/** Empty, these still say something. */
const MEANINGFUL_EMPTY = new Set(['emptyDir', 'labelSelector', 'namespaceSelector']);

/** Values that say the same as no value. Any other false or 0 may override a default. */
const IMPLIED = new Map<string, unknown>([
  ['protocol', 'TCP'],
  ...['hostPort', 'initialDelaySeconds', 'divisor'].map((name) => [name, 0] as const),
  ...['readOnly', 'stdin', 'stdinOnce', 'tty', 'hostNetwork', 'hostPID', 'hostIPC'].map(
    (name) => [name, false] as const,
  ),
]);

/**
 * A digest of the parts of a spec that a child is made from, however they are written: `cpu: 1000m` or `1`, an empty
 * list or none. Webhooks and Go clients rewrite specs in these ways, and that must replace no pod.
 * Children store their revision, so the result for given inputs must never change.
 */
export function revisionOf(inputs: unknown): string {
  return hashOf(canonical(inputs, '', false));
}

function canonical(value: unknown, name: string, isQuantity: boolean): unknown {
  if (value === null || value === '') return undefined;
  if (Array.isArray(value))
    return value.length > 0 ? value.map((item) => canonical(item, '', false) ?? '') : undefined;
  if (typeof value !== 'object') {
    const amount = isQuantity && typeof value === 'string' ? parseQuantity(value) : undefined;
    return IMPLIED.get(name) === (amount ?? value) ? undefined : (amount ?? value);
  }
  const fields = TEXT_MAPS.has(name)
    ? Object.entries(value)
    : Object.entries(value)
        .map(([key, field]) => [key, canonical(field, key, isQuantity || QUANTITY_FIELDS.has(key))] as const)
        .filter(([, field]) => field !== undefined);
  return fields.length > 0 || MEANINGFUL_EMPTY.has(name) ? Object.fromEntries(fields) : undefined;
}
