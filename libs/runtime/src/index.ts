// For controllers.
export { backoffMs, soonest } from './backoff.ts';
export { cacheOf } from './cache/informers.ts';
export { byNamespace, type Cache, type Index } from './cache/store.ts';
export * from './cache/tally.ts';
export * from './controller/descriptor.ts';
export { FEATURES } from './controller/features.ts';
export type * from './controller/reconciler.ts';
export * from './controller/settings.ts';
export { type Lookups, owns, tallies, type Watch, watches, type WatchOptions } from './controller/watches.ts';
export * from './errors.ts';
export * from './in-parallel.ts';
export * from './kinds/custom-kind.ts';
export * from './kinds/schemas.ts';
export * from './objects/children.ts';
export * from './objects/conditions.ts';
export * from './objects/contains.ts';
export * from './objects/event-recorder.ts';
export * from './objects/finalizers.ts';
export * from './objects/live-owners.ts';
export * from './objects/naming.ts';
export * from './objects/object-memory.ts';
export * from './objects/owner-references.ts';
export * from './objects/ownership.ts';
export * from './objects/patch-metadata.ts';
export * from './objects/problem.ts';
export * from './objects/status-writer.ts';
export {
  type KindMetrics,
  type KindMetricsOptions,
  measures,
  type ObjectGauge,
} from './observability/kind-metrics.ts';
export * from './observability/logging.ts';
export * from './observability/metrics.ts';
export * from './pods/autoscaling.ts';
export * from './pods/dead-pods.ts';
export * from './pods/pod-caller.ts';
export * from './pods/pod-set.ts';
export * from './pods/pod-set-plan.ts';
export * from './pods/pod-state.ts';
export * from './pods/stall.ts';
export * from './pods/stopped-pods.ts';
export * from './wording.ts';

// For the composition root and the generator.
export { Informers } from './cache/informers.ts';
export {
  type EffectiveController,
  featureFlag,
  withAllFeatures,
  withFeatures,
} from './controller/features.ts';
export { leasePermissions, permissionsOf } from './controller/permissions.ts';
export { LeaderElector } from './election/leader-elector.ts';
export * from './election/leadership.ts';
export { leaseLock } from './election/lease-lock.ts';
export { crdOf, type Schema, schemaOf } from './kinds/crd.ts';
export { CrdTracker } from './kinds/crd-tracker.ts';
export * from './manager/manager.ts';
export { EventSink } from './objects/event-sink.ts';
export type { BindAddress } from './observability/http-server.ts';
export * from './options.ts';
