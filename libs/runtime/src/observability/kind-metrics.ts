import { isDeleting, type KubeObject, type Resource } from '@tutti/kube';
import type { CustomKind } from '../kinds/custom-kind.ts';
import { schemaOf } from '../kinds/openapi.ts';
import type { CommonStatus } from '../kinds/schemas.ts';
import { findCondition } from '../objects/conditions.ts';

export const UNKNOWN_PHASE = 'Unknown';

/** One series for each object of a kind. Several kinds may share a name. */
export interface ObjectGauge<T> {
  name: string;
  help: string;
  /** Anything but a finite number leaves the object out. */
  value(this: void, object: T): number | undefined;
}

export interface KindMetricsOptions<T> {
  /**
   * The values that the `phase` label may take. By default those of the schema's `status.phase`, if that is
   * an enum. A kind with neither is `Ready`, `NotReady` or `Deleting`.
   */
  phases?: readonly string[];
  /** `status.phase` by default. */
  phaseOf?(this: void, object: T): string | undefined;
  /** Spares an unready object the alert, as for work that may take days. One that is queued or suspended never gets it. */
  isUnreadyByDesign?(this: void, reason: string, object: T): boolean;
  gauges?: readonly ObjectGauge<T>[];
}

export interface KindMetrics extends KindMetricsOptions<KubeObject> {
  kind: Resource;
}

/** Refines the object metrics that each of a controller's kinds gets anyway. */
export function measures<T extends KubeObject>(
  kind: Resource<T>,
  options: KindMetricsOptions<T>,
): KindMetrics {
  return { ...options, kind };
}

/** As stored, perhaps by anybody and under a looser schema. */
type Stored = KubeObject & { status?: CommonStatus & { phase?: string } };

export interface Readiness {
  ready: boolean;
  /** Fit for a label. */
  reason: string;
}

export function readinessOf({ metadata, status }: Stored): Readiness {
  const condition = Array.isArray(status?.conditions) ? findCondition(status.conditions, 'Ready') : undefined;
  const isOutdated = (condition?.observedGeneration ?? Infinity) < (metadata.generation ?? 0);
  if (metadata.deletionTimestamp && (!condition || isOutdated || condition.status === 'True'))
    return { ready: false, reason: 'Deleting' };
  if (!condition || isOutdated) return { ready: false, reason: 'NotReconciled' };
  const { reason } = condition;
  const isWord = typeof reason === 'string' && /^[A-Za-z]\w{0,63}$/.test(reason);
  return { ready: condition.status === 'True', reason: isWord ? reason : 'Unknown' };
}

export interface Phasing {
  /** Every value that `of` can give. */
  values: readonly string[];
  of(this: void, object: KubeObject): string;
}

export function phasingOf(kind: CustomKind, options: KindMetricsOptions<KubeObject>): Phasing {
  const phases = options.phases ?? declaredPhases(kind);
  if (!phases) {
    return {
      values: ['Ready', 'NotReady', 'Deleting', UNKNOWN_PHASE],
      of: (object) => (isDeleting(object) ? 'Deleting' : readinessOf(object).ready ? 'Ready' : 'NotReady'),
    };
  }
  const { phaseOf = ({ status }: Stored): string | undefined => status?.phase } = options;
  return {
    values: [...phases, UNKNOWN_PHASE],
    of: (object) => {
      const phase = phaseOf(object);
      return phase !== undefined && phases.includes(phase) ? phase : UNKNOWN_PHASE;
    },
  };
}

function declaredPhases(kind: CustomKind): string[] | undefined {
  const values = schemaOf(kind.status).properties?.phase?.enum;
  if (!Array.isArray(values)) return undefined;
  return values.filter((value): value is string => typeof value === 'string' && value !== '');
}
