import { type KubeObject, messageOf, type Resource, resourceName } from '@tutti/kube';
import type { Gauge } from 'prom-client';
import type { Informers } from '../cache/informers.ts';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import { healthOf, type HealthRules, healthRulesOf, HEALTHS, isIntended } from '../health/health.ts';
import type { CustomKind } from '../kinds/custom-kind.ts';
import {
  type KindMetricsOptions,
  type Phasing,
  phasingOf,
  readinessOf,
  UNKNOWN_PHASE,
} from './kind-metrics.ts';
import type { Logger } from './logging.ts';
import type { Metrics } from './metrics.ts';

/** Not `namespace`, which Prometheus gives to the manager's own. */
const OBJECT = ['group', 'kind', 'object_namespace', 'name'] as const;

interface Measured extends KindMetricsOptions<KubeObject> {
  kind: CustomKind;
  phasing: Phasing;
  healthRules: HealthRules;
  /** Only a reconciler keeps a `Ready` condition up. */
  isReconciled: boolean;
}

/**
 * Reports the objects of the controllers' kinds. Every scrape starts afresh from the caches, so a deleted
 * object leaves no series, and only the leader reports, so a sum over the replicas counts each object once.
 */
export function reportObjects(
  controllers: readonly ControllerDescriptor[],
  { informers, metrics, log }: { informers: Pick<Informers, 'find'>; metrics: Metrics; log: Logger },
): void {
  const kinds = controllers.flatMap(measuredKinds);
  const counts = metrics.gauge('tutti_objects', 'Objects, by kind and phase.', ['group', 'kind', 'phase']);
  const healths = metrics.gauge('tutti_objects_by_health', 'Objects, by kind and health.', [
    'group',
    'kind',
    'health',
  ]);
  const readiness = metrics.gauge('tutti_object_ready', '1 if the object is Ready, else 0.', [
    ...OBJECT,
    'reason',
  ]);
  const awaiting = metrics.gauge(
    'tutti_object_awaiting_ready',
    '1 if the object is not Ready and should be, else 0.',
    OBJECT,
  );
  const own = new Map<string, Gauge<(typeof OBJECT)[number]>>();
  for (const { name, help } of kinds.flatMap(({ gauges = [] }) => gauges))
    if (!own.has(name)) own.set(name, metrics.gauge(name, help, OBJECT));

  function sample(measured: Measured, object: KubeObject): void {
    const { group, kind } = measured.kind;
    const labels = {
      group,
      kind,
      object_namespace: object.metadata.namespace ?? '',
      name: object.metadata.name,
    };
    if (measured.isReconciled) {
      const { ready, reason } = readinessOf(object);
      const health = healthOf(measured.healthRules, object);
      healths.inc({ group, kind, health });
      readiness.set({ ...labels, reason }, Number(ready));
      awaiting.set(labels, Number(!isIntended(health) && !measured.isUnreadyByDesign?.(reason, object)));
    }
    for (const gauge of measured.gauges ?? []) {
      const value = gauge.value(object);
      if (value !== undefined && Number.isFinite(value)) own.get(gauge.name)?.set(labels, value);
    }
  }

  function sampleKind(measured: Measured, objects: readonly KubeObject[]): void {
    const { kind, phasing } = measured;
    const tally = new Map(phasing.values.map((phase) => [phase, 0]));
    if (measured.isReconciled)
      for (const health of HEALTHS) healths.set({ group: kind.group, kind: kind.kind, health }, 0);
    for (const object of objects) {
      let phase = UNKNOWN_PHASE;
      try {
        phase = phasing.of(object);
        sample(measured, object);
      } catch (error) {
        // At debug level, because it repeats with every scrape.
        const { namespace, name } = object.metadata;
        log.debug(
          { resource: resourceName(kind), namespace, name, error: messageOf(error) },
          'Cannot measure an object',
        );
      }
      tally.set(phase, (tally.get(phase) ?? 0) + 1);
    }
    for (const [phase, count] of tally) counts.set({ group: kind.group, kind: kind.kind, phase }, count);
  }

  metrics.onScrape(() => {
    for (const gauge of [counts, healths, readiness, awaiting, ...own.values()]) gauge.reset();
    if (!metrics.isLeading) return;
    for (const measured of kinds) {
      const objects = informers.find(measured.kind)?.listVisible();
      if (objects) sampleKind(measured, objects);
    }
  });
}

function measuredKinds(controller: ControllerDescriptor): Measured[] {
  const { kinds, reconcilers, metrics = [] } = controller;
  return kinds.map((kind) => {
    const isThisKind = (other: Resource): boolean => resourceName(other) === resourceName(kind);
    const options = metrics.find((entry) => isThisKind(entry.kind)) ?? {};
    const isReconciled = reconcilers.some((reconciler) => isThisKind(reconciler.for));
    const healthRules = healthRulesOf(controller, kind);
    return { ...options, kind, phasing: phasingOf(kind, options), healthRules, isReconciled };
  });
}
