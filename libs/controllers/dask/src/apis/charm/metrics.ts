import { measures } from '@tutti/runtime';
import { workerGauges } from '../../engine/metrics.ts';
import { type CharmCluster, CharmClusters } from './kind.ts';

export const charmClusterMetrics = measures(CharmClusters, {
  gauges: workerGauges(({ spec, status }: CharmCluster) => ({
    wanted: spec?.workers?.replicas ?? 0,
    ready: status?.workers?.ready ?? 0,
    retiring: status?.workers?.retiring?.length ?? 0,
  })),
});
