import { setMaxListeners } from 'node:events';
import type { Server } from 'node:http';
import { abortable, isUnauthorized, type KubeClient } from '@tutti/kube';
import { inject, injectable } from 'tsyringe';
import { waitForCaches } from '../cache/first-sync.ts';
import { Informers } from '../cache/informers.ts';
import type { Permission, ReconcilerDescriptor } from '../controller/descriptor.ts';
import type { EffectiveController } from '../controller/features.ts';
import {
  describePermission,
  featuresNeeding,
  isPerNamespace,
  leasePermissions,
  missingPermissions,
  permissionsOf,
} from '../controller/permissions.ts';
import type { Reconciler } from '../controller/reconciler.ts';
import { LEADERSHIP, type Leadership } from '../election/leadership.ts';
import { FatalError } from '../errors.ts';
import { CrdTracker } from '../kinds/crd-tracker.ts';
import type { EventRecorder } from '../objects/event-recorder.ts';
import { EventSink } from '../objects/event-sink.ts';
import { DelegatedAuth, reviewPermissions } from '../observability/delegated-auth.ts';
import { probe } from '../observability/health.ts';
import { type BindAddress, type Routes, type RunningServer, serve } from '../observability/http-server.ts';
import { reportInformers } from '../observability/informer-metrics.ts';
import { LOGGER, type Logger } from '../observability/logging.ts';
import { Metrics } from '../observability/metrics.ts';
import { reportObjects } from '../observability/object-metrics.ts';
import { createTlsServer } from '../observability/tls-server.ts';
import { KUBE_CLIENT, OPTIONS, type RuntimeOptions, scopesOf } from '../options.ts';
import { listOf } from '../wording.ts';
import { HINTS, type Hints } from './hints.ts';
import { NamespaceAccess } from './namespace-access.ts';
import { ReconcilerHost } from './reconciler-host.ts';
import { StallDetector } from './stall-detector.ts';

const EVENT_FLUSH_MS = 500;

/** A controller whose reconcilers have been built. */
export interface HostedController {
  descriptor: EffectiveController;
  reconcilers: { descriptor: ReconcilerDescriptor; instance: Reconciler; events: EventRecorder }[];
}

/** Starts the parts of a manager in order, and stops them in the reverse. */
@injectable()
export class ControllerManager {
  private readonly servers: RunningServer[] = [];
  private hosts: ReconcilerHost[] = [];
  private following: Promise<void>[] = [];
  private readonly ended = new AbortController();
  private synced = false;

  constructor(
    @inject(KUBE_CLIENT) private readonly client: KubeClient,
    @inject(LEADERSHIP) private readonly leadership: Leadership,
    @inject(Informers) private readonly informers: Informers,
    @inject(CrdTracker) private readonly crds: CrdTracker,
    @inject(NamespaceAccess) private readonly namespaces: NamespaceAccess,
    @inject(StallDetector) private readonly stalls: StallDetector,
    @inject(EventSink) private readonly events: EventSink,
    @inject(Metrics) private readonly metrics: Metrics,
    @inject(OPTIONS) private readonly options: RuntimeOptions,
    @inject(LOGGER) private readonly log: Logger,
    @inject(HINTS) private readonly hints: Hints,
  ) {}

  /** Resolves after a clean stop. Rejects if it cannot start, or at once when the lease is lost or given up. */
  async run(controllers: readonly HostedController[], stop: AbortSignal): Promise<void> {
    const signal = AbortSignal.any([stop, this.leadership.lost, this.ended.signal]);
    setMaxListeners(0, signal);
    const { client, informers, crds, metrics, options, log } = this;
    this.hosts = controllers
      .flatMap(({ reconcilers }) => reconcilers)
      .map(
        ({ descriptor, instance, events }) =>
          new ReconcilerHost(descriptor, instance, {
            client,
            informers,
            crds,
            events,
            metrics,
            options,
            log,
          }),
      );
    try {
      await this.start(
        controllers.map(({ descriptor }) => descriptor),
        signal,
      );
      // Without an election nobody could take over, so the manager keeps trying.
      if (!options.election) await abortable(new Promise(() => undefined), signal);
      const cause = await this.stalls.untilStuck(signal);
      throw new FatalError(`gave up the lease, since this replica cannot work: ${cause}`);
    } catch (error) {
      if (!stop.aborted) throw error;
      await abortable(this.handOver(), this.leadership.lost);
    } finally {
      await this.close();
    }
  }

  private async start(controllers: EffectiveController[], signal: AbortSignal): Promise<void> {
    await this.startServers(controllers);
    await this.checkAccess(controllers, signal);
    await this.crds.start(controllers, signal);
    await this.fillCaches(signal);
    this.synced = true;
    void this.stalls.run(() => this.stallOfCaches(), signal);
    const predecessor = await this.leadership.acquire(signal);
    if (predecessor) this.informers.catchUp(predecessor);
    signal.throwIfAborted();
    this.metrics.setLeading(true);
    for (const host of this.hosts) host.lead();
  }

  /** Whether any reconciler could work in any namespace. A standby is judged like a leader. */
  private canReconcile(): boolean {
    return scopesOf(this.options).some(
      (namespace) => this.namespaces.isUsable(namespace) && this.hosts.some((host) => host.serves(namespace)),
    );
  }

  /** A failure of the watches that leaves nothing to reconcile, and that another replica may not have. */
  private stallOfCaches(): string | undefined {
    const obstacles = scopesOf(this.options).flatMap((namespace) =>
      this.hosts.filter(({ isOpen }) => isOpen).map((host) => host.failedReflector(namespace)),
    );
    return obstacles.every(Boolean) ? obstacles.find((reflector) => reflector?.stall)?.stall : undefined;
  }

  private async startServers(controllers: EffectiveController[]): Promise<void> {
    const { informers, crds, metrics, options, log } = this;
    reportInformers(() => [...informers.running(), crds.informer], metrics);
    reportObjects(controllers, { informers, metrics, log });
    const readiness = {
      caches: (): boolean => this.synced,
      // These two say nothing of a manager that is still starting, so that `?exclude=caches` passes then.
      'api-server': (): boolean => this.stalls.answers,
      reconcilers: (): boolean => !this.synced || this.canReconcile(),
    };
    const ready = metrics.gauge('tutti_ready', '1 while /readyz passes, else 0.', []);
    metrics.onScrape(() => ready.set(Number(Object.values(readiness).every((check) => check()))));
    await this.startMetricsServer();
    await this.startServer('health', 'healthProbeBindAddress', options.healthAddress, {
      '/healthz': probe({ ping: () => true }),
      '/readyz': probe(readiness),
    });
  }

  private async startMetricsServer(): Promise<void> {
    const { client, metrics, hints, log } = this;
    const { metricsAddress, secureMetrics: secure } = this.options;
    const auth = secure && new DelegatedAuth('/metrics', client, log);
    const routes: Routes = {
      '/metrics': async (_query, authorization) =>
        (await auth?.refusalOf(authorization)) ?? {
          code: 200,
          body: await metrics.scrape(),
          contentType: metrics.registry.contentType,
        },
    };
    const tlsServer =
      secure && (await createTlsServer(hints.option('metricsCertPath'), secure.certificate, log));
    await this.startServer('metrics', 'metricsBindAddress', metricsAddress, routes, tlsServer);
  }

  private async startServer(
    name: string,
    option: string,
    bind: BindAddress | undefined,
    routes: Routes,
    tlsServer?: Server,
  ): Promise<void> {
    if (!bind) return;
    const server = await serve(this.hints.option(option), bind, routes, tlsServer);
    this.servers.push(server);
    this.log.info({ server: name, address: server.address, secure: tlsServer && true }, 'Serving');
  }

  /** Finds out now, in one message, what would otherwise fail piece by piece. */
  private async checkAccess(controllers: EffectiveController[], signal: AbortSignal): Promise<void> {
    const { election, namespaces, secureMetrics } = this.options;
    const client = this.client.scoped({ signal });
    const needed = [...controllers.flatMap(permissionsOf), ...(election ? leasePermissions(election) : [])];
    // What one of the listed namespaces lacks must not stop the others.
    const perNamespace = namespaces.length > 0 ? needed.filter(isPerNamespace) : [];
    let missing: Permission[];
    let missingReviews: Permission[];
    try {
      const { gitVersion } = await client.request<{ gitVersion?: string }>({
        method: 'GET',
        path: '/version',
      });
      this.log.info({ server: client.server, version: gitVersion }, 'Reached the API server');
      const essential = needed.filter((permission) => !perNamespace.includes(permission));
      missing = await missingPermissions(client, essential);
      missingReviews = await missingPermissions(client, secureMetrics ? reviewPermissions() : []);
    } catch (error) {
      throw isUnauthorized(error)
        ? new FatalError(`the API server at ${client.server} refused the credentials`)
        : error;
    }
    if (missing.length > 0) {
      const features = controllers.flatMap((controller) =>
        featuresNeeding(controller, missing).map((feature) => this.hints.feature(controller.name, feature)),
      );
      const switchOff = features.length > 0 ? `switch off ${listOf(features)}, ` : '';
      throw new FatalError(
        `missing permissions: ${missing.map(describePermission).join('; ')}. Grant them, ${this.hints.grantPermissions}, ${switchOff}or leave the controller that needs them out of ${this.hints.option('controllers')}`,
      );
    }
    if (missingReviews.length > 0) {
      throw new FatalError(
        `missing permissions: ${missingReviews.map(describePermission).join('; ')}. Grant them, ${this.hints.grantPermissions}, or switch off ${this.hints.option('metricsSecure')}`,
      );
    }
    await this.namespaces.start(perNamespace, signal);
  }

  private async fillCaches(signal: AbortSignal): Promise<void> {
    const { informers } = this;
    this.following = this.hosts.map((host) =>
      host.follow(signal).catch((error: unknown) => this.ended.abort(error)),
    );
    const isSynced = (): boolean => informers.running().every(({ settled }) => settled);
    await waitForCaches(informers, (ms) => informers.changes.within(ms, isSynced, signal));
    this.log.info('The caches have synced');
  }

  private async handOver(): Promise<void> {
    this.log.info('Stopping');
    const drained = await Promise.all(this.hosts.map((host) => host.drain()));
    await this.events.flush(EVENT_FLUSH_MS);
    this.metrics.setLeading(false);
    await this.leadership.release(drained.every(Boolean) ? this.informers.positions() : undefined);
  }

  /** However the run ended, nothing that it started may go on. */
  private async close(): Promise<void> {
    this.ended.abort(new FatalError('the manager has stopped'));
    // A host that still follows its CRDs could open its caches again.
    await Promise.all(this.following);
    await Promise.all(this.hosts.map((host) => host.close(0)));
    for (const server of this.servers) server.close();
    await this.leadership.release();
  }
}
