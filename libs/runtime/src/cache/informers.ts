import { type KubeClient, type KubeObject, type Resource, resourceName } from '@tutti/kube';
import { inject, injectable, type InjectionToken } from 'tsyringe';
import { Notifier } from '../notifier.ts';
import { LOGGER, type Logger } from '../observability/logging.ts';
import { KUBE_CLIENT, OPTIONS, type RuntimeOptions } from '../options.ts';
import { Informer } from './informer.ts';
import type { Reflector } from './reflector.ts';
import type { Cache } from './store.ts';

/** A watch that has delivered something this recently is on a server that works. */
const SUSPECT_AFTER_MS = 10_000;

/** The last change seen in each watched scope. */
export type Positions = Record<string, string>;

/** Asks for a watched kind's cache in a constructor: `@inject(cacheOf(Pods)) pods: Cache<Pod>`. */
export function cacheOf<T extends KubeObject>(resource: Resource<T>): InjectionToken<Cache<T>> {
  return `the cache of ${resourceName(resource)}, which the descriptor must watch`;
}

/** Hands out one informer per kind, however many controllers ask. */
@injectable()
export class Informers {
  /** Notified when a cache becomes current, stops being so, or fails. */
  readonly changes = new Notifier();
  private readonly informers = new Map<string, Informer<KubeObject>>();

  constructor(
    @inject(KUBE_CLIENT) private readonly client: KubeClient,
    @inject(OPTIONS) private readonly options: Pick<RuntimeOptions, 'namespaces'>,
    @inject(LOGGER) private readonly log: Logger,
  ) {}

  for<T extends KubeObject>(resource: Resource<T>): Informer<T> {
    let informer = this.find(resource);
    if (!informer) {
      informer = new Informer<KubeObject>(this.client, resource, this.log, {
        namespaces: this.options.namespaces,
        onStateChange: () => this.changes.notify(),
        onStall: () => this.reconnect(),
      });
      this.informers.set(resourceName(resource), informer);
    }
    return informer as unknown as Informer<T>;
  }

  find(resource: Resource): Informer<KubeObject> | undefined {
    return this.informers.get(resourceName(resource));
  }

  /** Those that somebody uses now. */
  running(): Informer<KubeObject>[] {
    return [...this.informers.values()].filter(({ reflectors }) => reflectors.size > 0);
  }

  /** Given the name of a kind's CRD: its informer, if the API server need not serve the kind. */
  findOptional(name: string): Informer<KubeObject> | undefined {
    const informer = this.informers.get(name);
    return informer?.optional ? informer : undefined;
  }

  positions(): Positions {
    const current = this.scopes().filter(([, { current, unserved }]) => current && !unserved);
    return Object.fromEntries(current.map(([scope, { lastChange }]) => [scope, lastChange]));
  }

  /** No cache counts as synced until it is as new as the previous leader's. One with no position lists again. */
  catchUp(positions: Positions): void {
    for (const [scope, reflector] of this.scopes()) reflector.catchUp(positions[scope]);
  }

  /** For when a server has stalled: any quiet watch may be connected to it, and would not show that. */
  reconnect(): void {
    for (const [, reflector] of this.scopes())
      if (reflector.watching) reflector.reconnectIfSilentFor(SUSPECT_AFTER_MS);
  }

  /** For after a long absence, in which etcd may have been restored and have passed our versions again. */
  relist(): void {
    for (const [, reflector] of this.scopes()) reflector.relistIfOlderThan(SUSPECT_AFTER_MS);
  }

  /** For when an outage has ended. */
  endBackoffs(): void {
    for (const [, reflector] of this.scopes()) reflector.endBackoff();
  }

  /** For when the API server may have been replaced by one that serves more kinds. */
  retryUnserved(): void {
    for (const [, reflector] of this.scopes()) if (reflector.unserved) reflector.endBackoff();
  }

  private scopes(): [string, Reflector<KubeObject>][] {
    return this.running().flatMap(({ resource, reflectors, serverSelector }) =>
      [...reflectors].map(([namespace, reflector]): [string, Reflector<KubeObject>] => [
        [resourceName(resource), namespace, serverSelector.text].join('|'),
        reflector,
      ]),
    );
  }
}
