import { isDeepStrictEqual } from 'node:util';
import type { HorizontalPodAutoscaler } from '@tutti/kube';

/** A HorizontalPodAutoscaler's `metrics`, from target percentages by resource. */
export function utilizationMetrics(
  targets: Record<string, number | undefined>,
): NonNullable<HorizontalPodAutoscaler['spec']>['metrics'] {
  return Object.entries(targets)
    .filter(([, averageUtilization]) => averageUtilization !== undefined)
    .map(([name, averageUtilization]) => ({
      type: 'Resource',
      resource: { name, target: { type: 'Utilization', averageUtilization } },
    }));
}

/** For a watch's `predicate`: an autoscaler's status changes with each measurement. */
export function changedBesidesStatus(
  previous: HorizontalPodAutoscaler,
  current: HorizontalPodAutoscaler,
): boolean {
  const rest = ({ metadata, spec }: HorizontalPodAutoscaler): unknown => ({
    ...metadata,
    resourceVersion: undefined,
    spec,
  });
  return !isDeepStrictEqual(rest(previous), rest(current));
}
