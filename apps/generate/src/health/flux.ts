// Flux first compares status.observedGeneration with the generation, if the object has both. It then tries `inProgress`,
// `failed` and `current` in that order, and takes the object to be in progress if none is true.
import type { HealthOverride, HealthRules, ReadyClass } from '@tutti/runtime';

export interface HealthCheckExpressions {
  inProgress: string;
  failed: string;
  current: string;
}

const literal = (value: string | number): string => (typeof value === 'string' ? `'${value}'` : `${value}`);

const REASON = "c.?reason.orValue('')";

const isFailure = (health: ReadyClass): boolean => health === 'blocked' || health === 'failed';

/** The health check of one kind. It follows `healthOf`. Flux has no word for queued or suspended: both are in progress. */
export function celOf({ classes, overrides = [], pauseAnnotation }: HealthRules): HealthCheckExpressions {
  const reasonsWhere = (holds: (health: ReadyClass) => boolean): string => {
    const reasons = [...classes].filter(([, health]) => holds(health)).map(([reason]) => literal(reason));
    return `${REASON} in [${reasons.sort().join(', ')}]`;
  };
  const unlessOverridden = (holds: (health: ReadyClass) => boolean, otherwise: string): string =>
    [...overrides.map((each) => `${testOf(each)} ? ${holds(each.health)}`), otherwise].join(' : ');
  const isHealthy = (health: ReadyClass): boolean => health === 'healthy';
  const hasFailed = unlessOverridden(isFailure, `!(${reasonsWhere((health) => !isFailure(health))})`);
  const paused =
    pauseAnnotation && `metadata.?annotations[?${literal(pauseAnnotation)}].orValue('') == 'true'`;
  return {
    inProgress: [
      'has(metadata.deletionTimestamp)',
      ...(paused ? [paused] : []),
      readyWhere('c.?observedGeneration.orValue(metadata.generation) < metadata.generation'),
    ].join(' || '),
    failed: readyWhere(`c.status != 'True' && (${hasFailed})`),
    current: readyWhere(`(c.status == 'True' || (${unlessOverridden(isHealthy, reasonsWhere(isHealthy))}))`),
  };
}

function readyWhere(test: string): string {
  return `status.?conditions.orValue([]).exists(c, c.type == 'Ready' && ${test})`;
}

function testOf({ reason, status }: HealthOverride): string {
  return [
    ...(reason ? [`${REASON} == ${literal(reason)}`] : []),
    ...Object.entries(status).map(([field, value]) => `status.?${field} == optional.of(${literal(value)})`),
  ].join(' && ');
}
