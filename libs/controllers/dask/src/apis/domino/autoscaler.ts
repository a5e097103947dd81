import { apiVersionOf, type HorizontalPodAutoscaler } from '@tutti/kube';
import { utilizationMetrics } from '@tutti/runtime';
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
    metrics: utilizationMetrics(targets),
    behavior: window === undefined ? undefined : { scaleDown: { stabilizationWindowSeconds: window } },
  };
}
