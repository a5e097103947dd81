import { apiVersionOf, type HorizontalPodAutoscaler } from '@tutti/kube';
import { DominoClusters, type DominoSpec } from './kind.ts';

/** It scales the DaskCluster and not the StatefulSet, so that workers are retired first. */
export function autoscalerOf(
  name: string,
  autoscaling: NonNullable<DominoSpec['autoscaling']>,
): HorizontalPodAutoscaler['spec'] {
  const { minReplicas, maxReplicas, scaleDownStabilizationWindowSeconds: window } = autoscaling;
  const targets = { cpu: autoscaling.averageCPUUtilization, memory: autoscaling.averageMemoryUtilization };
  return {
    scaleTargetRef: { apiVersion: apiVersionOf(DominoClusters), kind: DominoClusters.kind, name },
    minReplicas,
    maxReplicas,
    metrics: Object.entries(targets)
      .filter(([, averageUtilization]) => averageUtilization !== undefined)
      .map(([resource, averageUtilization]) => ({
        type: 'Resource',
        resource: { name: resource, target: { type: 'Utilization', averageUtilization } },
      })),
    behavior: window === undefined ? undefined : { scaleDown: { stabilizationWindowSeconds: window } },
  };
}
