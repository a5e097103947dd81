import { parseQuantity } from '@tutti/kube';
import { hashOf } from '@tutti/runtime';

/** Their keys are the user's, and '' is a value. */
const TEXT_MAPS = new Set(['labels', 'annotations', 'globalLabels', 'nodeSelector', 'matchLabels']);
const QUANTITIES = new Set(['limits', 'requests', 'overhead', 'sizeLimit', 'divisor']);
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
 * The digest of a role's inputs, however they are spelt. Upstream's webhooks and CRDs, and any Go client,
 * respell what they store, and applying the same manifest again must not replace a scheduler.
 * Pods hold these digests: for given inputs, the result must never change.
 */
export function digestOf(inputs: unknown): string {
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
        .map(([key, field]) => [key, canonical(field, key, isQuantity || QUANTITIES.has(key))] as const)
        .filter(([, field]) => field !== undefined);
  return fields.length > 0 || MEANINGFUL_EMPTY.has(name) ? Object.fromEntries(fields) : undefined;
}
