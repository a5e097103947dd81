import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { hostname } from 'node:os';
import { type ClusterAccess, KubeClient, type TransportOptions } from '@tutti/kube';
import { collectDefaultMetrics } from 'prom-client';
import { container, type DependencyContainer, type InjectionToken } from 'tsyringe';
import { cacheOf, Informers } from '../cache/informers.ts';
import { tallyOf } from '../cache/tally.ts';
import { watchesOf } from '../controller/descriptor.ts';
import { type EffectiveController, FEATURES } from '../controller/features.ts';
import { valueOf } from '../controller/settings.ts';
import { LeaderElector } from '../election/leader-elector.ts';
import { LEADERSHIP, type Leadership, soleLeadership } from '../election/leadership.ts';
import { leaseLock } from '../election/lease-lock.ts';
import { leaseRecord } from '../election/lease-record.ts';
import { FatalError, OptionsError } from '../errors.ts';
import { EVENT_SOURCE, EventRecorder } from '../objects/event-recorder.ts';
import { EventSink } from '../objects/event-sink.ts';
import { createLogger, LOGGER, type Logger } from '../observability/logging.ts';
import { Metrics } from '../observability/metrics.ts';
import { type ElectionOptions, KUBE_CLIENT, OPTIONS, type RuntimeOptions } from '../options.ts';
import { SHARED_SERVICES } from '../shared.ts';
import { HINTS, type Hints } from './hints.ts';
import { ControllerManager, type HostedController } from './manager.ts';
import { type CheckedOptions, secureMetricsOf, settingValue } from './manager-options.ts';

/** The composition root: the one place that resolves anything from a container. Returns what runs the manager. */
export function compose(given: CheckedOptions, access: ClusterAccess): (stop: AbortSignal) => Promise<void> {
  const { enabled, version, logger: log = createLogger() } = given;
  const options = runtimeOptions(given, access.namespace);
  const metrics = new Metrics();
  collectDefaultMetrics({ register: metrics.registry });

  const stopped = new AbortController();
  setMaxListeners(0, stopped.signal);
  const connect = (transport: TransportOptions): KubeClient => {
    const client = KubeClient.connect(access, {
      ...transport,
      userAgent: version ? `tutti/${version}` : 'tutti',
      onResponse: ({ method, host, code }) => metrics.requests.inc({ code: code ?? '<error>', method, host }),
    });
    stopped.signal.addEventListener('abort', () => client.close());
    return client.scoped({ signal: stopped.signal });
  };

  const { election } = options;
  const leadership = election
    ? new LeaderElector(
        leaseLock(
          connect({ timeoutMs: Math.max(election.renewDeadlineMs / 2, 1000) }),
          election,
          leaseRecord(enabled, options.namespaces, version),
          log,
        ),
        election,
        metrics,
        log,
      )
    : soleLeadership();
  const client = connect({ qps: given.kubeApiQps, burst: given.kubeApiBurst }).scoped({
    beforeWrite: () => leadership.assertLeading(),
  });

  const root = rootContainer({ options, hints: given.hints, log, metrics, leadership, client });
  const manager = root.resolve(ControllerManager);
  const hosted = enabled.map((descriptor) => host(descriptor, root.createChildContainer(), given));
  return async (stop) => {
    const controllers = enabled.map(({ name }) => name);
    const features = enabled.flatMap(({ name, enabledFeatures }) =>
      [...enabledFeatures].map((feature) => `${name}.${feature}`),
    );
    const namespaces = options.namespaces.length > 0 ? options.namespaces : undefined;
    log.info({ version, controllers, features, namespaces }, 'Starting');
    try {
      await manager.run(hosted, stop);
    } finally {
      stopped.abort(new FatalError('the manager has stopped'));
    }
    log.info('Stopped');
  };
}

interface Foundations {
  options: RuntimeOptions;
  hints: Hints;
  log: Logger;
  metrics: Metrics;
  leadership: Leadership;
  client: KubeClient;
}

function rootContainer({
  options,
  hints,
  log,
  metrics,
  leadership,
  client,
}: Foundations): DependencyContainer {
  const root = container
    .createChildContainer()
    .registerInstance(OPTIONS, options)
    .registerInstance(HINTS, hints)
    .registerInstance(LOGGER, log)
    .registerInstance(Metrics, metrics)
    .registerInstance(LEADERSHIP, leadership)
    .registerInstance(KUBE_CLIENT, client)
    .registerSingleton(Informers)
    .registerSingleton(EventSink);
  for (const service of SHARED_SERVICES) root.registerSingleton<object>(service);
  // Built now, so that none is built in the container of whichever controller asks first.
  for (const service of SHARED_SERVICES) root.resolve<object>(service);
  return root;
}

/** Builds the same reconcilers for a plan: on this client, with `standIns` in place of some services, and no manager. */
export function composeForPlan(
  given: CheckedOptions,
  client: KubeClient,
  log: Logger,
  standIns: readonly (readonly [InjectionToken<unknown>, unknown])[],
): { informers: Informers; hosted: HostedController[] } {
  const options = runtimeOptions({ ...given, leaderElect: false }, undefined);
  const { hints, enabled } = given;
  const root = rootContainer({
    options,
    hints,
    log,
    metrics: new Metrics(),
    leadership: soleLeadership(),
    client,
  });
  for (const [token, instance] of standIns) root.registerInstance(token, instance);
  const hosted = enabled.map((descriptor) => {
    const scope = root.createChildContainer();
    for (const { service, standIn } of descriptor.takeover?.standIns ?? [])
      scope.register(service, { useClass: standIn });
    return host(descriptor, scope, given);
  });
  return { informers: root.resolve(Informers), hosted };
}

function runtimeOptions(given: CheckedOptions, ownNamespace: string | undefined): RuntimeOptions {
  const { managerNamespace: namespace = ownNamespace, managerLabels: labels } = given;
  return {
    namespaces: given.namespaces,
    maxConcurrentReconciles: given.maxConcurrentReconciles,
    reconcileTimeoutMs: given.reconcileTimeoutMs,
    drainTimeoutMs: given.gracefulShutdownTimeoutMs,
    self: namespace ? { namespace, labels } : undefined,
    election: given.leaderElect ? electionOptions(given, ownNamespace) : undefined,
    metricsAddress: given.metricsBindAddress || undefined,
    secureMetrics: secureMetricsOf(given),
    healthAddress: given.healthProbeBindAddress || undefined,
  };
}

function electionOptions(given: CheckedOptions, ownNamespace: string | undefined): ElectionOptions {
  const { leaderElectionNamespace: namespace = ownNamespace, hints } = given;
  if (!namespace) {
    throw new OptionsError(
      `${hints.option('leaderElect')} outside a pod needs ${hints.option('leaderElectionNamespace')}`,
    );
  }
  return {
    namespace,
    name: given.leaderElectionId,
    identity: `${hostname()}_${randomUUID()}`,
    leaseDurationMs: given.leaderElectionLeaseDurationMs,
    renewDeadlineMs: given.leaderElectionRenewDeadlineMs,
    retryPeriodMs: given.leaderElectionRetryPeriodMs,
  };
}

/** A controller's container offers only the caches that its descriptor watches. */
function host(
  descriptor: EffectiveController,
  scope: DependencyContainer,
  given: CheckedOptions,
): HostedController {
  const informers = scope.resolve(Informers);
  scope.registerInstance(EVENT_SOURCE, descriptor.eventSource ?? `tutti-${descriptor.name}`);
  scope.registerInstance(FEATURES, descriptor.enabledFeatures);
  for (const { resource, tally } of descriptor.reconcilers.flatMap(watchesOf)) {
    scope.registerInstance(cacheOf(resource), informers.for(resource).cache);
    if (tally) scope.registerInstance(tallyOf(tally), informers.for(resource).tally(tally));
  }
  for (const setting of descriptor.settings ?? [])
    scope.registerInstance(valueOf(setting), settingValue(given, descriptor.name, setting));
  for (const service of descriptor.services ?? []) scope.registerSingleton(service, service);
  return {
    descriptor,
    reconcilers: descriptor.reconcilers.map((reconciler) => {
      const own = scope.createChildContainer();
      if (reconciler.eventSource) own.registerInstance(EVENT_SOURCE, reconciler.eventSource);
      return {
        descriptor: reconciler,
        instance: own.resolve(reconciler.reconciler),
        events: own.resolve(EventRecorder),
      };
    }),
  };
}
