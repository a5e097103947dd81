const MAX_ENTRIES = 2000;

/** Remembers results for as long as the object that they were worked out from, which must never change. */
export class Memo<Owner extends object, T> {
  private readonly byOwner = new WeakMap<Owner, Map<string, T>>();

  get(owner: Owner, key: string, compute: () => T): T {
    let results = this.byOwner.get(owner);
    if (!results || results.size > MAX_ENTRIES) this.byOwner.set(owner, (results = new Map<string, T>()));
    return ensure(results, key, compute);
  }
}

export function ensure<Key, T>(map: Map<Key, T>, key: Key, create: () => T): T {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = create()));
  return value;
}

export function groupBy<Key, T>(items: Iterable<T>, keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) ensure(groups, keyOf(item), () => []).push(item);
  return groups;
}

export function sumOf<T>(items: Iterable<T>, amountOf: (item: T) => number): number {
  let sum = 0;
  for (const item of items) sum += amountOf(item);
  return sum;
}

/** By code unit, so that no locale changes a plan. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}
