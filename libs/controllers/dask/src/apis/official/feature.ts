import { allow, type Feature } from '@tutti/runtime';
import { DEPLOYMENT_PERMISSIONS } from '../../engine/watches.ts';
import { clusterReconciler } from './cluster-reconciler.ts';
import { jobReconciler } from './job/reconciler.ts';
import { Autoscalers, DaskJobs, OfficialClusters, WorkerGroups } from './kinds.ts';
import { autoscalerReconciler, groupReconciler } from './member-reconcilers.ts';
import { officialMetrics } from './metrics.ts';

export const officialApi: Feature = {
  name: 'officialApi',
  description: 'Serves DaskCluster, DaskWorkerGroup, DaskAutoscaler and DaskJob in kubernetes.dask.org.',
  enabledByDefault: true,
  kinds: [OfficialClusters, WorkerGroups, Autoscalers, DaskJobs],
  reconcilers: [clusterReconciler, groupReconciler, autoscalerReconciler, jobReconciler],
  permissions: [
    ...DEPLOYMENT_PERMISSIONS,
    allow(OfficialClusters, ['create', 'update', 'patch', 'delete']),
    // Clusters that enforce owner permissions ask for `delete` to adopt, and for `finalizers` to own pods.
    allow(WorkerGroups, ['create', 'update', 'patch', 'delete']),
    allow(WorkerGroups, ['update'], { subresource: 'finalizers' }),
    allow(WorkerGroups, ['patch'], { subresource: 'scale' }),
    allow(Autoscalers, ['patch', 'delete']),
    allow(DaskJobs, ['patch']),
  ],
  metrics: officialMetrics,
};
