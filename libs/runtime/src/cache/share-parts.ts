type Branch = Record<string, unknown>;

/**
 * Replaces each part of freshly parsed JSON with the equal part of either model, so that it is held once. Pods of one
 * template differ in little but their names. Returns a model if all is equal, and never changes one.
 */
export function shareParts<T>(fresh: T, first: unknown, second: unknown): T {
  // Equal strings are still two strings until one of them is dropped.
  if (!isBranch(fresh)) return (fresh === first ? first : fresh === second ? second : fresh) as T;
  const [a, b] = [likeOf(fresh, first), likeOf(fresh, second)];
  if (!a && !b) return fresh;
  const branch: Branch = fresh;
  const keys = Object.keys(branch);
  let isA = hasKeys(a, keys);
  let isB = hasKeys(b, keys);
  for (const key of keys) {
    const [ofA, ofB] = [ownPart(a, key), ownPart(b, key)];
    const part = shareParts(branch[key], ofA, ofB);
    branch[key] = part;
    isA &&= part === ofA;
    isB &&= part === ofB;
  }
  return (isA ? a : isB ? b : fresh) as T;
}

function isBranch(value: unknown): value is Branch {
  return typeof value === 'object' && value !== null;
}

function likeOf(fresh: Branch, model: unknown): Branch | undefined {
  return isBranch(model) && Array.isArray(model) === Array.isArray(fresh) ? model : undefined;
}

/** In the same order, since that shows in digests. */
function hasKeys(model: Branch | undefined, keys: readonly string[]): boolean {
  const own = model && Object.keys(model);
  return own?.length === keys.length && own.every((key, index) => key === keys[index]);
}

/** Users choose some keys, and `__proto__` is as good as any. */
function ownPart(model: Branch | undefined, key: string): unknown {
  return model && Object.hasOwn(model, key) ? model[key] : undefined;
}
