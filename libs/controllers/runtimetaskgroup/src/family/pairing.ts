export interface Pair<Wanted, Child> {
  key: string;
  /** Absent for children that nobody asked for. */
  wanted?: Wanted;
  children: Child[];
}

/** One pair for each wanted key, in the order given, and then one for each other key that has children. */
export function pair<Wanted, Child>(
  wanted: readonly Wanted[],
  keyOfWanted: (wanted: Wanted) => string,
  children: readonly Child[],
  keyOfChild: (child: Child) => string,
): Pair<Wanted, Child>[] {
  const byKey = new Map<string, Child[]>();
  for (const child of children)
    byKey.set(keyOfChild(child), [...(byKey.get(keyOfChild(child)) ?? []), child]);
  const planned = wanted.map((entry) => {
    const key = keyOfWanted(entry);
    return { key, wanted: entry, children: byKey.get(key) ?? [] };
  });
  const keys = new Set(planned.map(({ key }) => key));
  const others = [...byKey.keys()].filter((key) => !keys.has(key)).sort();
  return [...planned, ...others.map((key) => ({ key, children: byKey.get(key) ?? [] }))];
}
