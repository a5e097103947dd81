import { allow, type Feature, type KindMetrics, measures } from '@tutti/runtime';
import { workerGauges } from '../../engine/metrics.ts';
import { DEPLOYMENT_PERMISSIONS } from '../../engine/watches.ts';
import { OFFICIAL_AUTHOR_RIGHTS } from './author-rights.ts';
import { clusterReconciler } from './cluster-reconciler.ts';
import { jobReconciler } from './job/reconciler.ts';
import {
  Autoscalers,
  type DaskJob,
  DaskJobs,
  type Group,
  JOB_STATUSES,
  OfficialClusters,
  WorkerGroups,
} from './kinds.ts';
import { autoscalerReconciler, groupReconciler } from './member-reconcilers.ts';

const officialMetrics: KindMetrics[] = [
  // On the groups alone, or the default group's workers would count twice.
  measures(WorkerGroups, {
    gauges: workerGauges(({ spec, status }: Group) => ({
      wanted: spec?.worker.replicas ?? 0,
      ready: status?.readyReplicas ?? 0,
      retiring: status?.retiring?.length ?? 0,
    })),
  }),
  measures(DaskJobs, {
    phases: JOB_STATUSES,
    phaseOf: ({ status }: DaskJob) => status?.jobStatus,
    // A failed job is a result for its owner to read, and may be kept for weeks.
    isUnreadyByDesign: (_reason, { status }) => status?.jobStatus === 'Failed',
  }),
];

export const officialApi: Feature = {
  name: 'officialApi',
  description: 'Serves DaskCluster, DaskWorkerGroup, DaskAutoscaler and DaskJob in kubernetes.dask.org.',
  enabledByDefault: true,
  kinds: [OfficialClusters, WorkerGroups, Autoscalers, DaskJobs],
  reconcilers: [clusterReconciler, groupReconciler, autoscalerReconciler, jobReconciler],
  permissions: [
    ...DEPLOYMENT_PERMISSIONS,
    allow(OfficialClusters, ['create', 'patch', 'delete']),
    // Clusters that enforce owner permissions ask for `delete` to adopt, and for `finalizers` to own pods.
    allow(WorkerGroups, ['create', 'patch', 'delete']),
    allow(WorkerGroups, ['update'], { subresource: 'finalizers' }),
    allow(WorkerGroups, ['patch'], { subresource: 'scale' }),
    allow(Autoscalers, ['patch', 'delete']),
    allow(DaskJobs, ['patch', 'delete']),
  ],
  authorRights: OFFICIAL_AUTHOR_RIGHTS,
  metrics: officialMetrics,
};
