import { measures } from '@tutti/runtime';
import { DSWorkers } from './kind.ts';

export const workerMetrics = measures(DSWorkers, {
  isUnreadyByDesign: (reason) => reason === 'Paused',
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
  ],
});
