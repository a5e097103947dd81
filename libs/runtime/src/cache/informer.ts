import { isDeepStrictEqual } from 'node:util';
import {
  compileSelector,
  isPartial,
  keyOf,
  type KubeClient,
  type KubeObject,
  type LabelSelector,
  type ObjectKey,
  type Projection,
  type Resource,
  resourceName,
  type Selector,
} from '@tutti/kube';
import type { Logger } from '../observability/logging.ts';
import { isListed } from '../options.ts';
import { Reflector, type ReflectorOptions, type Sink } from './reflector.ts';
import { InternModels } from './intern-models.ts';
import { intern } from './intern.ts';
import { byNamespace, type Cache, Store } from './store.ts';
import { readsOfAll, type Tally, type TallyOf } from './tally.ts';

/** Which objects of a kind somebody cares about. Both parts must hold; with neither, all objects do. */
export interface Interest<T> {
  /** Left to the API server when everybody who watches the kind has the same one. */
  selector?: LabelSelector;
  keep?(this: void, object: T): boolean;
  /** Leaves out parts that are not read, to save memory. It applies only where all who want the object trim it alike. */
  trim?(this: void, object: T): T;
}

/** No `previous` means added; no `current` means deleted, or no longer of interest. */
export interface Change<T> {
  previous?: T;
  current?: T;
  /** The object was already there; nothing has just happened to it. */
  initial: boolean;
}

export interface InformerOptions extends Pick<
  ReflectorOptions,
  'fieldSelector' | 'metadataOnly' | 'silenceMs' | 'pageSize' | 'onStateChange' | 'onStall'
> {
  /** Empty for all. */
  namespaces?: readonly string[];
}

type CompiledInterest<T> = Omit<Interest<T>, 'selector'> & { selector: Selector };

const ALL_NAMESPACES = '';

function wants<T extends KubeObject>({ selector, keep }: CompiledInterest<T>, object: T): boolean {
  return selector.matches(object.metadata.labels) && (keep?.(object) ?? true);
}

/**
 * The cache of one kind, for as long as anybody uses it. It has one watch per namespace, or a single one if a tally
 * sees all namespaces: the tally and the cache then hear of events in the same order.
 */
export class Informer<T extends KubeObject> {
  /** By namespace. Empty while nobody uses the informer. */
  readonly reflectors = new Map<string, Reflector<T>>();
  private readonly store = new Store<T>();
  private readonly models = new InternModels<T>();
  private readonly interests: CompiledInterest<T>[] = [];
  private readonly handlers = new Set<(change: Change<T>) => void>();
  private readonly tallies = new Map<TallyOf<T>, Tally<T>>();
  private readonly log: Logger;
  private users = 0;
  private served = false;
  private running = new AbortController();

  constructor(
    private readonly client: KubeClient,
    readonly resource: Resource<T>,
    log: Logger,
    private readonly options: InformerOptions = {},
  ) {
    this.log = log.child({ resource: resourceName(resource) });
  }

  get cache(): Cache<T> {
    return this.store;
  }

  get size(): number {
    return this.store.size;
  }

  /**
   * Whether the cache is full, and has caught up with the previous leader's if that was asked for. A namespace that
   * has failed is not waited for: it must not hold up the others.
   */
  get settled(): boolean {
    return [...this.reflectors].every(
      ([namespace, { current, failure }]) =>
        current || (namespace !== ALL_NAMESPACES && failure !== undefined),
    );
  }

  /** The cached objects, less those of a namespace that is now forbidden. Undefined before the first list. */
  listVisible(): T[] | undefined {
    const isVisible = (reflector?: Reflector<T>): boolean =>
      reflector?.version !== undefined && !reflector.forbidden;
    if (![...this.reflectors.values()].some(isVisible)) return undefined;
    return this.store.list().filter(({ metadata }) => isVisible(this.reflectorOf(metadata)));
  }

  /** Whether the API server need not serve the kind. */
  get optional(): boolean {
    return [...this.tallies.keys()].some(({ optional }) => optional);
  }

  /** What the API server filters on our behalf. */
  get serverSelector(): Selector {
    const [first, ...others] = this.interests.map(({ selector }) => selector);
    return first && others.every(({ text }) => text === first.text) ? first : compileSelector();
  }

  addInterest({ selector, keep, trim }: Interest<T>): void {
    if (this.users > 0) throw new Error(`the ${this.resource.kind} informer has already dropped objects`);
    this.interests.push({ selector: compileSelector(selector), keep, trim });
  }

  /** The one instance of a tally. Its interest must have no selector. */
  tally(definition: TallyOf<T>): Tally<T> {
    const tally = this.tallies.get(definition) ?? definition.create();
    this.tallies.set(definition, tally);
    return tally;
  }

  /** Starts the watch for its first user. The returned function stops it after its last. */
  use(): () => void {
    if (this.users++ === 0) this.start();
    return () => {
      if (--this.users > 0) return;
      this.running.abort();
      this.reflectors.clear();
      this.store.clear();
      this.setServed(false);
      this.sweepTallies(() => true);
    };
  }

  async waitForSync(signal?: AbortSignal): Promise<void> {
    for (const reflector of this.reflectors.values()) {
      await reflector.progress.until(() => reflector.current, signal);
    }
  }

  /** The handler first hears of every object already cached. Returns the undo. */
  subscribe(handler: (change: Change<T>) => void): () => void {
    this.handlers.add(handler);
    for (const current of this.store.list()) this.call(handler, { current, initial: true });
    return () => this.handlers.delete(handler);
  }

  reflectorOf({ namespace }: Pick<ObjectKey, 'namespace'>): Reflector<T> | undefined {
    return this.reflectors.get(ALL_NAMESPACES) ?? this.reflectors.get(namespace ?? ALL_NAMESPACES);
  }

  private start(): void {
    const { namespaces = [], ...options } = this.options;
    const seesAll = [...this.tallies.keys()].some(({ allNamespaces }) => allNamespaces);
    const scopes =
      this.resource.namespaced && namespaces.length > 0 && !seesAll ? namespaces : [ALL_NAMESPACES];
    const onStateChange = (): void => {
      // The last namespace to take the kind for unserved may have become forbidden.
      if (!this.unserved && [...this.reflectors.values()].some(({ current }) => current))
        this.setServed(true);
      options.onStateChange?.();
    };
    this.running = new AbortController();
    for (const namespace of scopes) {
      const scope = {
        ...options,
        onStateChange,
        namespace,
        labelSelector: this.serverSelector.text,
        optional: this.optional,
        projection: this.projection,
      };
      const log = namespace ? this.log.child({ namespace }) : this.log;
      const reflector = new Reflector(this.client, this.resource, scope, this.sinkFor(namespace), log);
      this.reflectors.set(namespace, reflector);
      void reflector.run(this.running.signal);
    }
  }

  /** An object that nobody caches is decoded only as far as the tallies read it. */
  private get projection(): Projection {
    const fields = readsOfAll([...this.tallies.keys()]);
    const isWanted = (object: T): boolean =>
      this.isInListedNamespace(object.metadata) && this.interests.some((each) => wants(each, object));
    return { fields: fields ?? {}, needsWhole: (object) => !fields || isWanted(object as T) };
  }

  private sinkFor(namespace: string): Sink<T> {
    const { signal } = this.running;
    let initial = true;
    const seen = new Set<string>();
    let last: T | undefined;
    const compacted = (whole: T): T | undefined => {
      const object = this.wantedOf(whole);
      if (!object) return undefined;
      // A list is sorted by name, so the last object is mostly a sibling too.
      const sibling = this.store.siblingOf(object) ?? last;
      const previous = this.store.get(object.metadata);
      last = intern(object, previous, previous ? sibling : this.models.choose(object, sibling));
      return last;
    };
    const replace = (objects: T[]): void => {
      const listed = new Set(objects.map(({ metadata }) => keyOf(metadata)));
      const known = namespace ? this.store.lookup(byNamespace, namespace) : this.store.list();
      for (const { metadata } of known) if (!listed.has(keyOf(metadata))) this.put(metadata, undefined);
      for (const object of objects) this.put(object.metadata, object, initial);
      this.sweepTallies((key) => !seen.has(key) && (!namespace || key.startsWith(`${namespace}/`)));
      seen.clear();
      initial = false;
    };
    return {
      begin: () => seen.clear(),
      keep: (object) => {
        delete object.metadata.managedFields;
        if (this.tallies.size > 0 && !signal.aborted) seen.add(this.count(object.metadata, object));
        return compacted(object);
      },
      replace: (objects) => {
        if (signal.aborted) return;
        replace(objects);
        this.setServed(!this.unserved);
      },
      unserved: () => {
        if (signal.aborted) return;
        this.setServed(false);
        seen.clear();
        replace([]);
      },
      update: (object) => {
        delete object.metadata.managedFields;
        this.count(object.metadata, object);
        this.put(object.metadata, compacted(object));
      },
      remove: ({ metadata }) => {
        this.count(metadata, undefined);
        this.put(metadata, undefined);
      },
    };
  }

  private count(metadata: ObjectKey, object: T | undefined): string {
    const key = keyOf(metadata);
    const listed = this.isInListedNamespace(metadata);
    for (const [{ allNamespaces }, tally] of this.tallies)
      if (listed || allNamespaces) tally.put(key, object);
    return key;
  }

  private get unserved(): boolean {
    return [...this.reflectors.values()].some(({ unserved }) => unserved);
  }

  private setServed(served: boolean): void {
    if (served === this.served) return;
    this.served = served;
    for (const tally of this.tallies.values()) tally.setServed?.(served);
  }

  private isInListedNamespace(key: ObjectKey): boolean {
    return isListed(this.options.namespaces ?? [], key);
  }

  private sweepTallies(isGone: (key: string) => boolean): void {
    for (const tally of this.tallies.values())
      for (const key of [...tally.keys()].filter(isGone)) tally.put(key, undefined);
  }

  private wantedOf(object: T): T | undefined {
    if (isPartial(object) || !this.isInListedNamespace(object.metadata)) return undefined;
    const [first, ...others] = this.interests.filter((each) => wants(each, object));
    if (!first) return undefined;
    return first.trim && others.every(({ trim }) => trim === first.trim) ? first.trim(object) : object;
  }

  private put(key: ObjectKey, current: T | undefined, initial = false): void {
    const previous = this.store.get(key);
    if (previous && current && previous.metadata.uid !== current.metadata.uid) {
      // Another object under the old name: its owners must hear of a deletion and a creation.
      this.put(key, undefined);
      this.put(key, current);
      return;
    }
    // After a restore of etcd, one version can stand for two different states.
    const isSameVersion = previous?.metadata.resourceVersion === current?.metadata.resourceVersion;
    if (isSameVersion && isDeepStrictEqual(previous, current)) return;
    this.store.put(keyOf(key), current);
    for (const handler of this.handlers) this.call(handler, { previous, current, initial });
  }

  private call(handler: (change: Change<T>) => void, change: Change<T>): void {
    try {
      handler(change);
    } catch (error) {
      const { name, namespace } = (change.current ?? change.previous)?.metadata ?? {};
      this.log.error({ err: error, name, namespace }, 'A watch handler failed');
    }
  }
}
