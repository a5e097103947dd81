import { parseQuantity } from '@tutti/kube';

/** Whatever is under one of these is a quantity. */
export const QUANTITY_FIELDS = new Set(['limits', 'requests', 'overhead', 'hard', 'sizeLimit', 'divisor']);

/** Switches that grant something unless they are false. The API server never leaves that false out. */
const TRUE_IF_ABSENT = new Set(['automountServiceAccountToken', 'allowPrivilegeEscalation']);

/**
 * Whether a stored value holds all that was asked for. The API server adds defaults, leaves out empty
 * values and respells quantities, and others add list items: none of that counts as a difference.
 */
export function contains(stored: unknown, wanted: unknown, isQuantity = false): boolean {
  if (wanted === undefined || wanted === null || stored === wanted) return true;
  if (Array.isArray(wanted)) {
    const items: unknown[] = Array.isArray(stored) ? stored : [];
    return wanted.every(
      (item, index) => contains(items[index], item) || items.some((other) => contains(other, item)),
    );
  }
  if (typeof wanted === 'object') {
    const fields = (stored ?? {}) as Record<string, unknown>;
    return Object.entries(wanted).every(([name, value]) =>
      value === false && TRUE_IF_ABSENT.has(name)
        ? fields[name] === false
        : contains(fields[name], value, isQuantity || QUANTITY_FIELDS.has(name)),
    );
  }
  if (stored === undefined) return !wanted;
  if (!isQuantity || typeof stored !== 'string' || typeof wanted === 'boolean') return false;
  const quantity = parseQuantity(stored);
  return quantity !== undefined && quantity === parseQuantity(wanted as string | number);
}

/** Whether a value, once written as JSON, would equal a stored one. Parts that they share cost nothing. */
export function isSameJson(value: unknown, stored: unknown): boolean {
  if (value === stored) return true;
  if (typeof value !== 'object' || value === null) return false;
  if (typeof stored !== 'object' || stored === null) return false;
  if (Array.isArray(value) || Array.isArray(stored)) {
    if (!Array.isArray(value) || !Array.isArray(stored) || value.length !== stored.length) return false;
    return value.every((item, index) => isSameJson(item ?? null, stored[index]));
  }
  const fields = Object.entries(value).filter(([, field]) => field !== undefined);
  return (
    fields.length === Object.keys(stored).length &&
    fields.every(
      ([name, field]) =>
        Object.hasOwn(stored, name) && isSameJson(field, (stored as Record<string, unknown>)[name]),
    )
  );
}
