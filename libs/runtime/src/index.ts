// tsyringe refuses to load without it.
import 'reflect-metadata';

// For controllers.
export { backoffMs, soonest } from './backoff.ts';
export { cacheOf } from './cache/informers.ts';
export { byNamespace, type Cache, type Index } from './cache/store.ts';
export * from './cache/tally.ts';
export * from './children/children.ts';
export { childMetadata, type Metadata, removeBookkeeping } from './children/inheritance.ts';
export * from './children/repairs.ts';
export * from './children/revision.ts';
export type * from './controller/author-rights.ts';
export * from './controller/descriptor.ts';
export { FEATURES } from './controller/features.ts';
export * from './controller/object-reconciler.ts';
export type * from './controller/reconciler.ts';
export * from './controller/settings.ts';
export { type Lookups, owns, tallies, type Watch, watches, type WatchOptions } from './controller/watches.ts';
export * from './drains/deadlines.ts';
export * from './drains/disruption-budgets.ts';
export * from './drains/going-nodes.ts';
export * from './errors.ts';
export * from './in-parallel.ts';
export * from './kinds/custom-kind.ts';
export * from './kinds/schemas.ts';
export { FIELDS_IGNORED, UnknownFields } from './kinds/unknown-fields.ts';
export { contains, isSameJson } from './objects/compare.ts';
export * from './objects/conditions.ts';
export * from './objects/event-recorder.ts';
export * from './objects/metadata.ts';
export {
  confirmLive,
  controllerOf,
  controllerReference,
  isControlledBy,
  refersTo,
  staleRead,
} from './objects/owners.ts';
export * from './objects/naming.ts';
export * from './objects/object-memory.ts';
export * from './objects/ownership.ts';
export * from './objects/parse-json.ts';
export * from './objects/problem.ts';
export * from './objects/relocation.ts';
export { APPROVED_ANNOTATION, isRestored } from './objects/restore.ts';
export * from './objects/status-writer.ts';
export {
  type KindMetrics,
  type KindMetricsOptions,
  measures,
  type ObjectGauge,
  readinessOf,
} from './observability/kind-metrics.ts';
export * from './health/health.ts';
export * from './observability/logging.ts';
export * from './observability/metrics.ts';
export * from './plan/takeover.ts';
export * from './pods/autoscaling.ts';
export * from './pods/pod-state.ts';
export * from './pods/pod-caller.ts';
export * from './pods/pod-set.ts';
export * from './pods/pod-set-plan.ts';
export * from './pods/pod-problems.ts';
export * from './pods/replacement-backoff.ts';
export * from './reasons/lookup.ts';
export * from './wording.ts';

export { OPTIONS, type RuntimeOptions } from './options.ts';

// For the program that runs them.
export { createManager, type Manager } from './manager/create-manager.ts';
export type { Hints } from './manager/hints.ts';
export { effectiveController, MANAGER_DEFAULTS, type ManagerOptions } from './manager/manager-options.ts';
export { crdsOf, rbacOf, toYaml } from './manager/manifests.ts';
export type { BindAddress } from './observability/http-server.ts';
export { type PlanOptions, planTakeover } from './plan/plan-takeover.ts';
export * from './plan/report.ts';
export { type ClusterStatus, readClusterStatus } from './status/cluster-status.ts';

// For generators of charts and reference pages.
export { RECORDS } from './children/inheritance.ts';
export { type EffectiveController, withAllFeatures, withFeatures } from './controller/features.ts';
export { leasePermissions, permissionsOf, type PolicyRule, rulesByScope } from './controller/permissions.ts';
export { crdOf } from './kinds/crd.ts';
export { type Schema, schemaOf } from './kinds/openapi.ts';
export type * from './reasons/catalogue.ts';
export { SHARED_REASONS } from './reasons/shared.ts';
