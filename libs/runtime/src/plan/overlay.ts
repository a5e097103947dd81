import {
  keyOf,
  type KubeObject,
  type ListOptions,
  type ObjectKey,
  type Resource,
  resourceName,
} from '@tutti/kube';
import type { ClusterReader } from './cluster-reader.ts';
import type { CrdSwap } from './crd-swap.ts';
import { listFilter } from './list-filter.ts';

/** Above any version that etcd has given out. */
const FIRST_VERSION = 10 ** 15;

/** An object that was read on its own, or written. From then on the plan no longer follows the cluster's copy. */
export interface Entry<T extends KubeObject = KubeObject> {
  resource: Resource;
  key: ObjectKey;
  /** Each is absent while the object does not exist. */
  readonly before?: T;
  after?: T;
  /** The object whose reconcile first wrote it. */
  writer?: Target;
  /** It goes because Kubernetes follows up on a write to this other object. */
  cause?: Entry;
  /** A write has had Kubernetes replace its pods. */
  rollsOut?: boolean;
}

export interface Target {
  resource: Resource;
  key: ObjectKey;
}

export function idOf({ resource, key }: Target): string {
  return `${resourceName(resource)} ${keyOf(key)}`;
}

/** The cluster as it would be: with Tutti's CRDs, and with the writes of the plan laid over it in memory. */
export class Overlay {
  /** By resource name and key. */
  private readonly entries = new Map<string, Map<string, Entry>>();
  private readonly reading = new Map<string, Promise<Entry>>();
  private readonly listeners = new Set<(entry: Entry) => void>();
  /** By object: the fields that Tutti's CRD would drop. */
  readonly dropped = new Map<string, string[]>();
  private version = FIRST_VERSION;
  /** How many of the cluster's own objects have been written or removed. It only grows. */
  progress = 0;

  constructor(
    readonly reader: ClusterReader,
    private readonly swaps: ReadonlyMap<string, CrdSwap>,
  ) {}

  all(): Entry[] {
    return [...this.entries.values()].flatMap((ofKind) => [...ofKind.values()]);
  }

  /** The listener hears of each entry that is made or changed. Returns the undo. */
  subscribe(listener: (entry: Entry) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Reads the object from the cluster the first time. The caches then get that version, since they have no watch. */
  entryOf<T extends KubeObject>(resource: Resource<T>, { namespace, name }: ObjectKey): Promise<Entry<T>> {
    const key = { namespace: resource.namespaced ? namespace : undefined, name };
    const id = idOf({ resource, key });
    const entry = this.reading.get(id) ?? this.read(resource, key);
    this.reading.set(id, entry);
    return entry as Promise<Entry<T>>;
  }

  async list(resource: Resource, options: ListOptions, onItem: (object: KubeObject) => void): Promise<void> {
    const entries = this.ofKind(resource);
    const sent = new Set<Entry>();
    const isListed = listFilter(options);
    const send = (entry: Entry): void => {
      // Caches change what they are given.
      if (!sent.has(entry) && entry.after && isListed(entry.after)) onItem(structuredClone(entry.after));
      sent.add(entry);
    };
    if (this.isServed(resource))
      await this.reader.list(resource, options, (object) => {
        const entry = entries.get(keyOf(object.metadata));
        if (entry) send(entry);
        else onItem(options.metadataOnly ? object : this.fromCluster(resource, object));
      });
    for (const entry of entries.values()) send(entry);
  }

  /** Stores a new version of the object, or removes it. */
  put(entry: Entry, object: KubeObject | undefined): void {
    if (entry.before && entry.after && (entry.after === entry.before || !object)) this.progress++;
    const resourceVersion = String(++this.version);
    entry.after = object && { ...object, metadata: { ...object.metadata, resourceVersion } };
    for (const listener of this.listeners) listener(entry);
  }

  /** With the defaults of Tutti's CRD, and without the fields that it lacks. */
  conformed(resource: Resource, object: KubeObject): KubeObject {
    return this.swaps.get(resourceName(resource))?.convert(object).object ?? object;
  }

  private async read(resource: Resource, key: ObjectKey): Promise<Entry> {
    const found = this.isServed(resource) ? await this.reader.find(resource, key) : undefined;
    const before = found && this.fromCluster(resource, found);
    const entry = { resource, key, before, after: before };
    this.ofKind(resource).set(keyOf(key), entry);
    for (const listener of this.listeners) listener(entry);
    return entry;
  }

  private fromCluster(resource: Resource, stored: KubeObject): KubeObject {
    const { object = stored, dropped = [] } = this.swaps.get(resourceName(resource))?.convert(stored) ?? {};
    if (dropped.length > 0) this.dropped.set(idOf({ resource, key: stored.metadata }), dropped);
    return object;
  }

  private isServed(resource: Resource): boolean {
    return this.swaps.get(resourceName(resource))?.isServed ?? true;
  }

  private ofKind(resource: Resource): Map<string, Entry> {
    const entries = this.entries.get(resourceName(resource)) ?? new Map<string, Entry>();
    this.entries.set(resourceName(resource), entries);
    return entries;
  }
}
