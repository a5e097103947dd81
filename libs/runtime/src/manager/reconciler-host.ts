import { keyOf, type KubeObject } from '@tutti/kube';
import { jittered } from '../backoff.ts';
import type { Informer } from '../cache/informer.ts';
import type { Informers } from '../cache/informers.ts';
import { ControllerLoop, type LoopServices } from '../controller/controller-loop.ts';
import { type ReconcilerDescriptor, watchesOf } from '../controller/descriptor.ts';
import type { Reconciler } from '../controller/reconciler.ts';
import { keysToWake, type Lookups, type Watch } from '../controller/watches.ts';
import { INITIAL, LIVE } from '../controller/work-queue.ts';
import type { CrdTracker } from '../kinds/crd-tracker.ts';
import { isCustomKind } from '../kinds/custom-kind.ts';

/** A last safety net against a missed wake-up. */
const RESYNC_MS = 10 * 3_600_000;

export interface HostServices extends LoopServices {
  informers: Informers;
  crds: CrdTracker;
}

/** Keeps one reconciler's caches warm while its CRDs are usable, and runs it while this process leads. */
export class ReconcilerHost {
  private readonly sources: { watch: Watch; informer: Informer<KubeObject> }[];
  private readonly lookups: Lookups;
  /** Present while the caches are in use. */
  private session?: { ended: AbortController; undo: (() => void)[]; loop?: ControllerLoop };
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
    return !this.session || this.sources.every(({ informer }) => informer.synced);
  }

  /** Follows the CRDs until the signal aborts. `onSync` is called whenever `synced` may have become true. */
  async follow(signal: AbortSignal, onSync: () => void): Promise<void> {
    const { changes } = this.services.crds;
    for (;;) {
      if (!this.usable) await changes.until(() => this.usable, signal);
      this.open(onSync);
      await changes.until(() => !this.usable, signal);
      await this.close(0);
      onSync();
    }
  }

  lead(): void {
    this.leading = true;
    this.startIfReady();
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

  private get usable(): boolean {
    return this.sources.every(
      ({ watch: { resource } }) => !isCustomKind(resource) || this.services.crds.isUsable(resource),
    );
  }

  private open(onSync: () => void): void {
    const ended = new AbortController();
    this.session = { ended, undo: this.sources.map(({ informer }) => informer.use()) };
    Promise.all(this.sources.map(({ informer }) => informer.waitForSync(ended.signal))).then(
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
    const loop = (session.loop = new ControllerLoop(descriptor.name, this.reconciler, services));
    for (const { watch, informer } of this.sources) {
      const unsubscribe = informer.subscribe((change) => {
        for (const key of keysToWake(watch, change, this.lookups))
          loop.queue.add(keyOf(key), change.initial ? INITIAL : LIVE);
      });
      session.undo.push(unsubscribe);
    }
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
