import { type KindMetrics, measures } from '@tutti/runtime';
import { workerGauges } from '../../engine/metrics.ts';
import { type DaskJob, DaskJobs, type Group, JOB_STATUSES, WorkerGroups } from './kinds.ts';

export const officialMetrics: KindMetrics[] = [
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
    isUnreadyByDesign: (reason, { status }) => reason === 'Suspended' || status?.jobStatus === 'Failed',
  }),
];
