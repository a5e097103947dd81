import { type ClusterAccess, KubeClient, type TransportOptions } from '@tutti/kube';
import {
  cacheOf,
  Children,
  CrdTracker,
  type EffectiveController,
  EVENT_SOURCE,
  EventRecorder,
  EventSink,
  FEATURES,
  Finalizers,
  type HostedController,
  Informers,
  KUBE_CLIENT,
  LeaderElector,
  LEADERSHIP,
  type Leadership,
  leaseLock,
  type Logger,
  LOGGER,
  Manager,
  Metrics,
  OPTIONS,
  Ownership,
  PodCaller,
  PodSet,
  type RuntimeOptions,
  type Setting,
  soleLeadership,
  tallyOf,
  valueOf,
  watchesOf,
} from '@tutti/runtime';
import { collectDefaultMetrics } from 'prom-client';
import { container, type DependencyContainer } from 'tsyringe';

const SHARED_SERVICES = [
  Informers,
  CrdTracker,
  EventSink,
  Finalizers,
  Ownership,
  Children,
  PodSet,
  PodCaller,
];

export interface Composition {
  controllers: readonly EffectiveController[];
  valueOfSetting(this: void, setting: Setting): unknown;
  access: ClusterAccess;
  transport: TransportOptions;
  options: RuntimeOptions;
  log: Logger;
}

/** The composition root: the one place that resolves anything from a container. */
export function compose(composition: Composition): { run(stop: AbortSignal): Promise<void> } {
  const { access, options, log } = composition;
  const metrics = new Metrics();
  collectDefaultMetrics({ register: metrics.registry });
  const transport: TransportOptions = {
    ...composition.transport,
    onResponse: ({ method, host, code }) => metrics.requests.inc({ code: code ?? '<error>', method, host }),
  };
  const leadership = leadershipOf({ ...composition, transport }, metrics);
  const client = KubeClient.connect(access, transport).scoped({
    beforeWrite: () => leadership.assertLeading(),
  });

  const root = container
    .createChildContainer()
    .registerInstance(OPTIONS, options)
    .registerInstance(LOGGER, log)
    .registerInstance(Metrics, metrics)
    .registerInstance(LEADERSHIP, leadership)
    .registerInstance(KUBE_CLIENT, client);
  for (const service of SHARED_SERVICES) root.registerSingleton<object>(service);

  const informers = root.resolve(Informers);
  const manager = root.resolve(Manager);
  const hosted = composition.controllers.map((descriptor) =>
    host(descriptor, root.createChildContainer(), informers, composition),
  );
  return { run: (stop) => manager.run(hosted, stop) };
}

function leadershipOf(
  { access, transport, options: { election }, log }: Composition,
  metrics: Metrics,
): Leadership {
  if (!election) return soleLeadership();
  const timeoutMs = Math.max(election.renewDeadlineMs / 2, 1000);
  const client = KubeClient.connect(access, { ...transport, qps: 0, timeoutMs });
  return new LeaderElector(leaseLock(client, election, log), election, metrics, log);
}

/** A controller's container offers only the caches that its descriptor watches. */
function host(
  descriptor: EffectiveController,
  scope: DependencyContainer,
  informers: Informers,
  { valueOfSetting }: Composition,
): HostedController {
  scope.registerInstance(EVENT_SOURCE, descriptor.eventSource ?? `tutti-${descriptor.name}`);
  scope.registerInstance(FEATURES, descriptor.enabledFeatures);
  for (const { resource, tally } of descriptor.reconcilers.flatMap(watchesOf)) {
    scope.registerInstance(cacheOf(resource), informers.for(resource).cache);
    if (tally) scope.registerInstance(tallyOf(tally), informers.for(resource).tally(tally));
  }
  for (const setting of descriptor.settings ?? [])
    scope.registerInstance(valueOf(setting), valueOfSetting(setting));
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
