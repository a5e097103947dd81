import { type KindMetrics, measures } from '@tutti/runtime';
import { DSWorkers } from './api/kinds.ts';

/** A worker's last task may run for days. */
const isUnreadyByDesign = (reason: string): boolean => reason === 'WaitingForIdle';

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
];
