import { keyOf, type KubeObject, type ObjectKey } from '@tutti/kube';
import { controllerOf } from '../objects/owners.ts';

/** The values under which an object can be looked up. Declare each index once, as a constant. */
export type Index<T> = (object: T) => readonly string[];

/** What a controller sees of a watched kind. The objects are shared: never change one. */
export interface Cache<T extends KubeObject> {
  get(key: ObjectKey): T | undefined;
  list(): T[];
  /** An index is built on its first use, and kept up from then on. */
  lookup(index: Index<T>, value: string): T[];
  /** The objects whose controller reference has this owner's uid. */
  ownedBy(owner: KubeObject): T[];
}

export const byNamespace: Index<KubeObject> = ({ metadata }) => [metadata.namespace ?? ''];

const byControllerUid: Index<KubeObject> = (object) => {
  const uid = controllerOf(object)?.uid;
  return uid ? [uid] : [];
};

type Entries<T> = Map<string, Map<string, T>>;

export class Store<T extends KubeObject> implements Cache<T> {
  private readonly objects = new Map<string, T>();
  private readonly indexes = new Map<Index<T>, Entries<T>>();

  get size(): number {
    return this.objects.size;
  }

  get(key: ObjectKey): T | undefined {
    return this.objects.get(keyOf(key));
  }

  list(): T[] {
    return [...this.objects.values()];
  }

  lookup(index: Index<T>, value: string): T[] {
    return [...(this.entriesOf(index).get(value)?.values() ?? [])];
  }

  /** Any stored object that has the same controller. */
  siblingOf(object: T): T | undefined {
    const uid = controllerOf(object)?.uid;
    return uid ? this.entriesOf(byControllerUid).get(uid)?.values().next().value : undefined;
  }

  ownedBy({ metadata }: KubeObject): T[] {
    // A reference across namespaces is not ownership, whatever uid it names.
    return this.lookup(byControllerUid, metadata.uid).filter(
      (child) => !metadata.namespace || child.metadata.namespace === metadata.namespace,
    );
  }

  /** Stores the object, or removes the key when there is none. */
  put(key: string, object: T | undefined): void {
    const previous = this.objects.get(key);
    if (object) this.objects.set(key, object);
    else this.objects.delete(key);
    for (const [index, entries] of this.indexes) {
      if (previous) removeEntries(entries, index(previous), key);
      if (object) addEntries(entries, index(object), key, object);
    }
  }

  clear(): void {
    this.objects.clear();
    this.indexes.clear();
  }

  private entriesOf(index: Index<T>): Entries<T> {
    let entries = this.indexes.get(index);
    if (!entries) {
      entries = new Map();
      for (const [key, object] of this.objects) addEntries(entries, index(object), key, object);
      this.indexes.set(index, entries);
    }
    return entries;
  }
}

function addEntries<T>(entries: Entries<T>, values: readonly string[], key: string, object: T): void {
  for (const value of values)
    entries.set(value, (entries.get(value) ?? new Map<string, T>()).set(key, object));
}

function removeEntries<T>(entries: Entries<T>, values: readonly string[], key: string): void {
  for (const value of values) {
    const objects = entries.get(value);
    objects?.delete(key);
    if (objects?.size === 0) entries.delete(value);
  }
}
