import { AsyncLocalStorage } from 'node:async_hooks';
import { setMaxListeners } from 'node:events';
import {
  isConflict,
  keyOf,
  KubeClient,
  type KubeObject,
  type ObjectKey,
  parseKey,
  type Pod,
  type Resource,
  sleep,
} from '@tutti/kube';
import type { Informer } from '../cache/informer.ts';
import type { Informers } from '../cache/informers.ts';
import { watchesOf } from '../controller/descriptor.ts';
import type { Reconciler } from '../controller/reconciler.ts';
import { requestsFor, type Watch } from '../controller/watches.ts';
import { FatalError } from '../errors.ts';
import { inParallel } from '../in-parallel.ts';
import { isCustomKind } from '../kinds/custom-kind.ts';
import { composeForPlan } from '../manager/compose.ts';
import type { CheckedOptions } from '../manager/manager-options.ts';
import { EventSink, type Occurrence } from '../objects/event-sink.ts';
import type { Logger } from '../observability/logging.ts';
import { isListed } from '../options.ts';
import { PodCaller, PodCallError } from '../pods/pod-caller.ts';
import { BuiltInControllers } from './built-in-controllers.ts';
import { OverlayTransport } from './overlay-transport.ts';
import { idOf, type Overlay, type Target } from './overlay.ts';
import { UNCERTAINTIES } from './takeover.ts';
import { Writes } from './writes.ts';

/** Rounds in a row that touch no further object of the cluster. After these, what still writes would do so for ever. */
const MAX_IDLE_ROUNDS = 50;
/** Some decisions are made on a short timer outside any reconcile, such as the order of waiting gangs. */
const QUIET_MS = 250;
const LIST_CHECK_MS = 50;

/** What came of reconciling one key, apart from its writes. */
export interface Trace extends Target {
  uncertainties: Set<string>;
  /** By reconciler: what its last pass threw. */
  errors: Map<string, unknown>;
  /** A call to a pod went unanswered, so its status is not what Tutti would write. */
  calledPod?: boolean;
}

interface Loop {
  name: string;
  kind: Resource;
  reconciler: Reconciler;
  sources: { watch: Watch; informer: Informer<KubeObject> }[];
  due: Set<string>;
}

/** Runs the real reconcilers on an overlay, in rounds, until none of them writes any more. */
export class Simulation {
  readonly kubernetes: BuiltInControllers;
  readonly events: Occurrence[] = [];
  readonly traces = new Map<string, Trace>();
  /** The objects of the controllers' kinds, as they were first listed. */
  readonly subjects: { resource: Resource; object: KubeObject }[] = [];
  private readonly current = new AsyncLocalStorage<Trace>();
  private readonly transport: OverlayTransport;
  private readonly client: KubeClient;
  private readonly informers: Informers;
  private readonly loops: Loop[];

  constructor(
    private readonly options: CheckedOptions,
    private readonly overlay: Overlay,
    private readonly log: Logger,
  ) {
    const { enabled } = options;
    const kinds = enabled.flatMap(({ kinds }) => kinds);
    // As in the manager, a custom kind is watched only if an enabled controller brings its CRD.
    const isWatched = ({ resource }: Watch): boolean => !isCustomKind(resource) || kinds.includes(resource);
    const watches = enabled.flatMap(({ reconcilers }) => reconcilers.flatMap(watchesOf)).filter(isWatched);
    const owned = watches.flatMap(({ resource, owned }) => (owned ? resource : []));
    const known = [...enabled.flatMap(({ permissions }) => permissions), ...watches].map(
      ({ resource }) => resource,
    );
    this.kubernetes = new BuiltInControllers(overlay, [...owned, ...kinds]);
    const writes = new Writes(overlay, this.kubernetes);
    this.transport = new OverlayTransport(overlay, writes, known, () => this.current.getStore());
    this.client = KubeClient.over(this.transport);

    const refuseCall = (_context: unknown, pod: Pod): Promise<never> => this.refuseCall(pod);
    const { informers, hosted } = composeForPlan(options, this.client, log, [
      [PodCaller, { call: refuseCall, converse: refuseCall }],
      [EventSink, { record: (event: Occurrence) => this.events.push(event), forget: () => undefined }],
      [UNCERTAINTIES, (message: string) => this.current.getStore()?.uncertainties.add(message)],
    ]);
    this.informers = informers;
    this.loops = hosted
      .flatMap(({ reconcilers }) => reconcilers)
      .map(({ descriptor, instance }) => {
        const sources = watchesOf(descriptor)
          .filter(isWatched)
          .map((watch) => ({ watch, informer: informers.for(watch.resource) }));
        for (const { watch, informer } of sources) informer.addInterest(watch);
        return { name: descriptor.name, kind: descriptor.for, reconciler: instance, sources, due: new Set() };
      });
  }

  async run(): Promise<void> {
    const undo = this.loops.flatMap(({ sources }) => sources.map(({ informer }) => informer.use()));
    try {
      await this.fillCaches();
      for (const resource of this.options.enabled.flatMap(({ kinds }) => kinds))
        for (const object of this.informers.for(resource).cache.list())
          this.subjects.push({ resource, object });
      undo.unshift(...this.loops.flatMap((loop) => this.connect(loop)));
      await this.settle();
    } finally {
      for (const step of undo) step();
    }
  }

  /** Waits for every list to end, well or badly, so that one error names all the missing permissions. */
  private async fillCaches(): Promise<void> {
    const reflectors = this.informers.running().flatMap(({ reflectors }) => [...reflectors.values()]);
    while (
      !reflectors.every(({ watching, unserved, failure }) => watching || unserved || failure !== undefined)
    )
      await sleep(LIST_CHECK_MS);
    this.overlay.reader.assertComplete();
    const failure = reflectors.find(({ failure }) => failure !== undefined)?.failure;
    if (failure) throw new FatalError(`a list failed: ${failure}`);
  }

  private connect(loop: Loop): (() => void)[] {
    const lookups = {
      primary: loop.kind,
      cache: <T extends KubeObject>(resource: Resource<T>) => this.informers.for(resource).cache,
    };
    const wake = (key: ObjectKey): void => {
      if (isListed(this.options.namespaces, key)) loop.due.add(keyOf(key));
    };
    return loop.sources.flatMap(({ watch, informer }) => [
      informer.subscribe((change) => requestsFor(watch, change, lookups).forEach(wake)),
      ...(watch.tally && watch.connect ? [watch.connect(informer.tally(watch.tally), wake)] : []),
    ]);
  }

  private async settle(): Promise<void> {
    const { overlay, transport, loops } = this;
    const isQuiet = (): boolean => loops.every(({ due }) => due.size === 0);
    for (let idleRounds = 0; idleRounds < MAX_IDLE_ROUNDS;) {
      const { progress } = overlay;
      for (const loop of loops) {
        const keys = [...loop.due];
        loop.due.clear();
        await inParallel(keys, (key) => this.reconcile(loop, parseKey(key)));
        await transport.changes.until(() => transport.isDelivered);
        overlay.reader.assertComplete();
      }
      if (isQuiet()) await sleep(QUIET_MS);
      if (isQuiet()) return;
      idleRounds = overlay.progress > progress ? 0 : idleRounds + 1;
    }
    for (const loop of loops)
      for (const key of loop.due)
        this.traceOf(loop, parseKey(key)).errors.set(
          loop.name,
          new Error('its reconciles did not come to rest'),
        );
  }

  private async reconcile(loop: Loop, key: ObjectKey): Promise<void> {
    const trace = this.traceOf(loop, key);
    const signal = AbortSignal.timeout(this.options.reconcileTimeoutMs);
    setMaxListeners(0, signal);
    // Time stands still: what is asked for later does not happen.
    const wake = (afterMs = 0): void => {
      if (afterMs <= 1) loop.due.add(keyOf(key));
    };
    const context = {
      key,
      signal,
      wake,
      client: this.client,
      log: this.log.child({ controller: loop.name, ...key }),
    };
    try {
      const result = await this.current.run(trace, () => loop.reconciler.reconcile(context));
      trace.errors.delete(loop.name);
      wake(result?.requeueAfterMs ?? Infinity);
    } catch (error) {
      context.log.debug({ err: error }, 'The reconcile failed');
      trace.errors.set(loop.name, error);
      if (isConflict(error)) wake();
    }
  }

  private traceOf({ kind: resource }: Loop, key: ObjectKey): Trace {
    const id = idOf({ resource, key });
    const trace = this.traces.get(id) ?? { resource, key, uncertainties: new Set(), errors: new Map() };
    this.traces.set(id, trace);
    return trace;
  }

  private refuseCall({ metadata: { name } }: Pod): Promise<never> {
    const trace = this.current.getStore();
    if (trace) trace.calledPod = true;
    trace?.uncertainties.add(
      `Tutti would call pod ${name}, and may act on its answer, as for adaptive scaling or an idle timeout. The plan calls no pod`,
    );
    return Promise.reject(new PodCallError('a plan calls no pod'));
  }
}
