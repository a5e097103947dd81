import { measures } from '@tutti/runtime';
import { workerGauges } from '../../engine/metrics.ts';
import { isPaused } from './holds.ts';
import { type DominoCluster, DominoClusters } from './kind.ts';

export const dominoClusterMetrics = measures(DominoClusters, {
  phases: ['Pending', 'Starting', 'Running', 'Stopping'],
  phaseOf: ({ status }) => status?.clusterStatus,
  isUnreadyByDesign: (_reason, cluster) => isPaused(cluster),
  gauges: workerGauges(({ spec, status }: DominoCluster) => ({
    wanted: (spec as Partial<typeof spec>)?.worker?.replicas ?? 0,
    ready: status?.readyWorkers ?? 0,
    retiring: status?.retiring?.length ?? 0,
  })),
});
