import { allow, type Feature } from '@tutti/runtime';
import { DEPLOYMENT_PERMISSIONS } from '../../engine/watches.ts';
import { CharmClusters } from './kind.ts';
import { charmClusterMetrics } from './metrics.ts';
import { charmClusterReconciler } from './reconciler.ts';

export const charmApi: Feature = {
  name: 'charmApi',
  description: 'Serves Cluster in dask.charmtx.com.',
  enabledByDefault: true,
  kinds: [CharmClusters],
  reconcilers: [charmClusterReconciler],
  permissions: [...DEPLOYMENT_PERMISSIONS, allow(CharmClusters, ['patch'], { subresource: 'scale' })],
  metrics: [charmClusterMetrics],
};
