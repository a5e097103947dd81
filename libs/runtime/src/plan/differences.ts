import { isDeepStrictEqual } from 'node:util';
import { fieldPath, type Fields, isFields, itemPath } from '../children/last-applied.ts';

/** The paths, and never the values, in which two objects differ. A part that only one of them has is one path. */
export function differences(before: unknown, after: unknown, path = ''): string[] {
  if (isDeepStrictEqual(before, after)) return [];
  const [old, next] = [partsOf(before, path), partsOf(after, path)];
  if (!old || !next) return [path];
  const paths = [...new Set([...old.keys(), ...next.keys()])].flatMap((part) =>
    differences(old.get(part), next.get(part), part),
  );
  // Only the order differs, or items that share a name do.
  return paths.length === 0 && Array.isArray(before) ? [path] : paths;
}

/**
 * The paths of `wanted` that `stored` does not have in the same way. Those with another value come first: they are
 * likelier to be the cause of a replacement than what is merely added.
 */
export function unmetIn(stored: unknown, wanted: unknown, root: string): string[] {
  const [changed, added]: [string[], string[]] = [[], []];
  const visit = (had: unknown, value: unknown, path: string): void => {
    const [old, next] = [partsOf(had, path), partsOf(value, path)];
    if (old && next) for (const [part, inner] of next) visit(old.get(part), inner, part);
    else if (!isDeepStrictEqual(had, value)) (had === undefined ? added : changed).push(path);
  };
  visit(stored, wanted, root);
  return [...changed, ...added];
}

function partsOf(value: unknown, path: string): Map<string, unknown> | undefined {
  if (isFields(value))
    return new Map(Object.entries(value).map(([name, part]) => [fieldPath(path, name), part]));
  if (!Array.isArray(value) || !value.every(isFields)) return undefined;
  return new Map(value.map((item: Fields, index) => [itemPath(path, item, index), item]));
}
