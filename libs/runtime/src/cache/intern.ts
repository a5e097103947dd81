type Branch = Record<string, unknown>;

/**
 * Replaces each part of freshly parsed JSON with the equal part of either model, so that it is held once. Pods of one
 * template differ in little but their names. Returns a model if all is equal, and never changes one.
 */
export function intern<T>(fresh: T, first: unknown, second: unknown): T {
  // Equal strings are still two strings until one of them is dropped.
  if (typeof fresh !== 'object' || fresh === null)
    return (fresh === first ? first : fresh === second ? second : fresh) as T;
  if (Array.isArray(fresh)) return internItems(fresh, asList(first), asList(second)) as T;
  return internFields(fresh as Branch, asBranch(first), asBranch(second)) as T;
}

function internItems(fresh: unknown[], a: unknown[] | undefined, b: unknown[] | undefined): unknown {
  if (!a && !b) return fresh;
  let isA = a?.length === fresh.length;
  let isB = b?.length === fresh.length;
  for (let index = 0; index < fresh.length; index++) {
    const item = intern(fresh[index], a?.[index], b?.[index]);
    fresh[index] = item;
    isA &&= item === a?.[index];
    isB &&= item === b?.[index];
  }
  return isA ? a : isB ? b : fresh;
}

function internFields(fresh: Branch, a: Branch | undefined, b: Branch | undefined): unknown {
  if (!a && !b) return fresh;
  const keys = Object.keys(fresh);
  let isA = a !== undefined;
  let isB = b !== undefined;
  for (const key of keys) {
    const ofA = ownPart(a, key);
    const ofB = ownPart(b, key);
    const part = intern(fresh[key], ofA, ofB);
    fresh[key] = part;
    isA &&= part === ofA;
    isB &&= part === ofB;
  }
  return isA && hasKeys(a, keys) ? a : isB && hasKeys(b, keys) ? b : fresh;
}

function asList(model: unknown): unknown[] | undefined {
  return Array.isArray(model) ? model : undefined;
}

function asBranch(model: unknown): Branch | undefined {
  return typeof model === 'object' && model !== null && !Array.isArray(model) ? (model as Branch) : undefined;
}

/** In the same order, since that shows in digests. */
function hasKeys(model: Branch | undefined, keys: readonly string[]): boolean {
  let index = 0;
  for (const key in model) if (key !== keys[index++]) return false;
  return index === keys.length;
}

/** Users choose some keys, and `__proto__` is as good as any. */
function ownPart(model: Branch | undefined, key: string): unknown {
  return model && Object.hasOwn(model, key) ? model[key] : undefined;
}
