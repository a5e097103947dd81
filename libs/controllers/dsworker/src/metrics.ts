import { type KindMetrics, measures } from '@tutti/runtime';
import { DSAlerts, DSApis, DSMasters, DSWorkers } from './api/kinds.ts';

const isUnreadyByDesign = (reason: string): boolean => reason === 'Paused' || reason === 'WaitingForIdle';

export const METRICS: KindMetrics[] = [
  measures(DSWorkers, {
    isUnreadyByDesign,
    gauges: [
      {
        name: 'tutti_dsworker_workers_wanted',
        help: 'DolphinScheduler worker pods that the spec asks for.',
        value: ({ spec }) => spec?.replicas,
      },
      {
        name: 'tutti_dsworker_workers_ready',
        help: 'DolphinScheduler worker pods that are Ready.',
        value: ({ status }) => status?.readyReplicas ?? 0,
      },
      {
        name: 'tutti_dsworker_workers_draining',
        help: 'DolphinScheduler worker pods that go once they are idle.',
        value: ({ status }) => status?.draining?.length ?? 0,
      },
    ],
  }),
  measures(DSMasters, { isUnreadyByDesign }),
  measures(DSApis, { isUnreadyByDesign }),
  measures(DSAlerts, { isUnreadyByDesign }),
];
