import { keyOf, type KubeObject, type ObjectKey } from '@tutti/kube';
import { jittered } from '../backoff.ts';
import type { Informer } from '../cache/informer.ts';
import type { Informers } from '../cache/informers.ts';
import { ControllerLoop, type LoopServices } from '../controller/controller-loop.ts';
import { type ReconcilerDescriptor, watchesOf } from '../controller/descriptor.ts';
import type { Reconciler } from '../controller/reconciler.ts';
import { requestsFor, type Lookups, type Watch } from '../controller/watches.ts';
import { INITIAL, LIVE } from '../controller/work-queue.ts';
import type { CrdTracker } from '../kinds/crd-tracker.ts';
import { isCustomKind } from '../kinds/custom-kind.ts';
import type { EventRecorder } from '../objects/event-recorder.ts';
import type { Problem } from '../objects/problem.ts';

/** A last safety net against a missed wake-up. */
const RESYNC_MS = 10 * 3_600_000;

export interface HostServices extends LoopServices {
  informers: Informers;
  crds: CrdTracker;
  events: EventRecorder;
}

interface Source {
  watch: Watch;
  informer: Informer<KubeObject>;
}

interface Session {
  sources: Source[];
  ended: AbortController;
  onSync: () => void;
  undo: (() => void)[];
  loop?: ControllerLoop;
}

/** Keeps one reconciler's caches warm while its CRDs are usable, and runs it while this process leads. */
export class ReconcilerHost {
  private readonly sources: Source[];
  private readonly lookups: Lookups;
  /** Present while the caches are in use. */
  private session?: Session;
  private leading = false;

  constructor(
    private readonly descriptor: ReconcilerDescriptor,
    private readonly reconciler: Reconciler,
    private readonly services: HostServices,
  ) {
    const { informers } = services;
    this.sources = watchesOf(descriptor).map((watch) => ({ watch, informer: informers.for(watch.resource) }));
    for (const { watch, informer } of this.sources) informer.addInterest(watch);
    this.lookups = { primary: descriptor.for, cache: (resource) => informers.for(resource).cache };
  }

  /** Whether its caches are full, or not needed. */
  get synced(): boolean {
    return this.session?.sources.every(({ informer }) => informer.synced) ?? true;
  }

  /** Follows the CRDs until the signal aborts. `onSync` is called whenever `synced` may have become true. */
  async follow(signal: AbortSignal, onSync: () => void): Promise<void> {
    const { changes } = this.services.crds;
    for (;;) {
      const sources = this.availableSources();
      if (sources.length > 0) this.open(sources, onSync);
      else onSync();
      const unchanged = (now: Source[]): boolean =>
        now.length === sources.length && now.every((source) => sources.includes(source));
      await changes.until(() => !unchanged(this.availableSources()), signal);
      await this.close(0);
    }
  }

  lead(): void {
    this.leading = true;
    if (this.session) this.startWhenSynced(this.session);
  }

  /** Returns whether every reconcile finished and had its writes seen. The caches stay. */
  async drain(timeoutMs?: number): Promise<boolean> {
    this.leading = false;
    return (await this.session?.loop?.drain(timeoutMs)) ?? true;
  }

  async close(drainTimeoutMs: number): Promise<void> {
    const { session } = this;
    this.session = undefined;
    session?.ended.abort();
    await session?.loop?.drain(drainTimeoutMs);
    session?.undo.forEach((step) => step());
  }

  /**
   * All sources, or none while a CRD is lacking. But CRDs are deleted one by one, and the last cannot go until
   * its objects' finalizers have: then the reconciler runs on what is left, with empty caches for the rest.
   */
  private availableSources(): Source[] {
    const states = this.sources.map(({ watch: { resource } }) =>
      isCustomKind(resource) ? this.services.crds.stateOf(resource) : 'usable',
    );
    const lacking =
      states.includes('incompatible') || (states.includes('missing') && !states.includes('terminating'));
    return lacking ? [] : this.sources.filter((_, index) => states[index] !== 'missing');
  }

  private open(sources: Source[], onSync: () => void): void {
    const undo = sources.map(({ informer }) => informer.use());
    this.session = { sources, ended: new AbortController(), onSync, undo };
    this.startWhenSynced(this.session);
  }

  /** Each reconciler waits for its own caches alone, so a kind that cannot be listed holds up no other. */
  private startWhenSynced({ sources, ended, onSync }: Session): void {
    this.startIfReady();
    Promise.all(sources.map(({ informer }) => informer.waitForSync(ended.signal))).then(
      () => {
        this.startIfReady();
        onSync();
      },
      () => undefined,
    );
  }

  private startIfReady(): void {
    const { session, descriptor, services } = this;
    if (!session || session.loop || !this.leading || !this.synced) return;
    const onRefusal = (key: ObjectKey, { reason, message }: Problem): void => {
      const object = this.lookups.cache(descriptor.for).get(key);
      if (object) services.events.warning(object, reason, message);
    };
    const loop = (session.loop = new ControllerLoop(descriptor.name, this.reconciler, services, onRefusal));
    for (const { watch, informer } of session.sources) {
      const unsubscribe = informer.subscribe((change) => {
        for (const key of requestsFor(watch, change, this.lookups))
          loop.queue.add(keyOf(key), change.initial ? INITIAL : LIVE);
      });
      session.undo.push(unsubscribe);
    }
    session.undo.push(
      services.informers.for(descriptor.for).subscribe(({ previous, current }) => {
        if (previous && !current) services.events.forget(previous);
      }),
    );
    const resync = setInterval(
      () => {
        for (const { metadata } of this.lookups.cache(descriptor.for).list())
          loop.queue.add(keyOf(metadata), INITIAL);
      },
      jittered(RESYNC_MS, 0.1),
    );
    session.undo.push(() => clearInterval(resync));
    services.log.info({ controller: descriptor.name }, 'Started reconciling');
  }
}
