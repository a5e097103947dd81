export type Undo = () => void;

/** Sets an entry that the map does not have. */
export function setEntry<Key, Value>(map: Map<Key, Value>, key: Key, value: Value): Undo {
  map.set(key, value);
  return () => void map.delete(key);
}

export function addItem<Item>(set: Set<Item>, item: Item): Undo {
  if (set.has(item)) return () => undefined;
  set.add(item);
  return () => void set.delete(item);
}

export function undoAll(undos: readonly Undo[]): Undo {
  return () => {
    for (const undo of undos.toReversed()) undo();
  };
}
