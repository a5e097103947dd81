import {
  type CustomResourceDefinition,
  CustomResourceDefinitions,
  isDeleting,
  type KubeClient,
  messageOf,
  resourceName,
  sleep,
} from '@tutti/kube';
import type { Gauge } from 'prom-client';
import { inject } from 'tsyringe';
import { backoffMs, jittered } from '../backoff.ts';
import { Informer } from '../cache/informer.ts';
import { Informers } from '../cache/informers.ts';
import type { EffectiveController } from '../controller/features.ts';
import { HINTS, type Hints } from '../manager/hints.ts';
import { Notifier } from '../notifier.ts';
import { findCondition } from '../objects/conditions.ts';
import { LOGGER, type Logger } from '../observability/logging.ts';
import { Metrics } from '../observability/metrics.ts';
import { KUBE_CLIENT } from '../options.ts';
import { shared } from '../shared.ts';
import { incompatibilityOf } from './crd-compatibility.ts';
import type { CustomKind } from './custom-kind.ts';

/** A CRD that is `terminating` still works, and waits for its objects' finalizers. */
export type CrdState = 'usable' | 'terminating' | 'missing' | 'incompatible';

interface Tracked {
  kind: CustomKind;
  controller: EffectiveController;
  /** Absent until first known. */
  state?: CrdState;
  fault?: string;
  checks: Promise<void>;
}

/** Knows which kinds have a usable CRD, now and as CRDs come, change and go. It also wakes the watches of optional kinds. */
@shared()
export class CrdTracker {
  readonly changes = new Notifier();
  private readonly usable: Gauge<'crd'>;
  private readonly tracked = new Map<string, Tracked>();
  readonly informer: Informer<CustomResourceDefinition>;

  constructor(
    @inject(KUBE_CLIENT) private readonly client: KubeClient,
    @inject(Informers) private readonly informers: Informers,
    @inject(Metrics) metrics: Metrics,
    @inject(LOGGER) private readonly log: Logger,
    @inject(HINTS) private readonly hints: Hints,
  ) {
    this.usable = metrics.gauge('tutti_crd_usable', '0 while a kind is skipped for its CRD, else 1.', [
      'crd',
    ]);
    // A cluster's CRDs can fill many megabytes, so watch their metadata and fetch only ours.
    this.informer = new Informer(client, CustomResourceDefinitions, log, {
      metadataOnly: true,
      // A built-in kind has no CRD. It comes with a restart of the API server, which breaks this watch.
      onStateChange: () => {
        if (this.informer.settled) informers.retryUnserved();
      },
    });
    this.informer.addInterest({
      keep: ({ metadata: { name } }) => this.tracked.has(name) || informers.findOptional(name) !== undefined,
    });
  }

  /** Resolves once each kind has a first verdict, and goes on tracking until the signal aborts. */
  async start(controllers: readonly EffectiveController[], signal: AbortSignal): Promise<void> {
    for (const controller of controllers) {
      for (const kind of controller.kinds)
        this.tracked.set(resourceName(kind), { kind, controller, checks: Promise.resolve() });
    }
    signal.addEventListener('abort', this.informer.use(), { once: true });
    await this.informer.waitForSync(signal);
    this.informer.subscribe(({ previous, current, initial }) => {
      const name = (current ?? previous)?.metadata.name ?? '';
      if (current)
        for (const reflector of this.informers.findOptional(name)?.reflectors.values() ?? [])
          reflector.noteCrdChange();
      const tracked = this.tracked.get(name);
      if (tracked && !initial) this.check(tracked, signal);
    });
    for (const tracked of this.tracked.values()) this.check(tracked, signal);
    await this.changes.until(
      () => [...this.tracked.values()].every(({ state }) => state !== undefined),
      signal,
    );
  }

  stateOf(kind: CustomKind): CrdState {
    return this.tracked.get(resourceName(kind))?.state ?? 'missing';
  }

  /** One check of a kind at a time, so that an old answer never replaces a newer one. */
  private check(tracked: Tracked, signal: AbortSignal): void {
    tracked.checks = tracked.checks.then(async () => {
      const name = resourceName(tracked.kind);
      for (let failures = 1; !signal.aborted; failures++) {
        try {
          this.decide(
            tracked,
            await this.client.scoped({ signal }).find(CustomResourceDefinitions, { name }),
          );
          return;
        } catch (error) {
          this.log[failures === 1 ? 'warn' : 'debug'](
            { crd: name, error: messageOf(error) },
            'Cannot read a CRD; retrying',
          );
          await sleep(jittered(backoffMs(failures, 200, 15_000)), signal).catch(() => undefined);
        }
      }
    });
  }

  private decide(tracked: Tracked, crd: CustomResourceDefinition | undefined): void {
    const { kind, controller, fault: previous } = tracked;
    const established =
      crd && findCondition(crd.status?.conditions ?? undefined, 'Established')?.status === 'True';
    const fault = established ? incompatibilityOf(kind, crd) : 'is not installed';
    tracked.fault = fault;
    tracked.state = !established
      ? 'missing'
      : fault
        ? 'incompatible'
        : isDeleting(crd)
          ? 'terminating'
          : 'usable';
    const name = resourceName(kind);
    this.usable.set({ crd: name }, fault ? 0 : 1);
    this.changes.notify();
    if (fault === previous) return;
    if (fault) {
      const remedy = `${established ? 'Upgrade' : 'Install'} it ${this.hints.installCrds(controller)}`;
      this.log.warn({ crd: name }, `Skipping ${name} for now: its CRD ${fault}. ${remedy}`);
    } else {
      this.log.info({ crd: name }, `Picking up ${name}: its CRD is now usable`);
    }
  }
}
