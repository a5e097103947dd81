import { hashOf, Problem } from '@tutti/runtime';

/**
 * Drops false, 0, '' and [], which mean the same as an absent field and which Go clients add and omit freely.
 * An empty object stays, because `pass: {}` is a command. Not for labels, where '' is a value.
 */
export function withoutZeroValues(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutZeroValues);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .filter(([, field]) => (Array.isArray(field) ? field.length > 0 : Boolean(field)))
      .map(([name, field]) => [name, withoutZeroValues(field)]),
  );
}

export function sameWork(a: unknown, b: unknown): boolean {
  return hashOf(withoutZeroValues(a)) === hashOf(withoutZeroValues(b));
}

export function checkSignature(recorded: string | undefined, present: string): Problem | undefined {
  if (recorded === undefined || recorded === present) return undefined;
  const message = 'The spec has changed since the start. Nothing new starts until the change is undone';
  return new Problem('SpecChanged', message, { terminal: true });
}
