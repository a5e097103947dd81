import { Deployments, Pods, Services } from '@tutti/kube';
import { allow, type ControllerDescriptor } from '@tutti/runtime';
import { CharmClusters } from './apis/charm/kind.ts';
import { charmClusterMetrics } from './apis/charm/metrics.ts';
import { charmClusterReconciler } from './apis/charm/reconciler.ts';
import { RetirementMetrics } from './engine/metrics.ts';
import { SchedulerSessions } from './engine/scheduler-session.ts';

export const dask: ControllerDescriptor = {
  name: 'dask',
  description: 'Runs Dask clusters, and scales and rolls their workers without losing results.',
  kinds: [],
  reconcilers: [],
  permissions: [
    // Neither is ever deleted. Clusters that enforce owner permissions ask for `delete` to adopt an orphan.
    allow(Services, ['create', 'update', 'delete']),
    allow(Deployments, ['create', 'update', 'delete']),
    allow(Pods, ['create', 'patch', 'delete']),
  ],
  services: [SchedulerSessions, RetirementMetrics],
  features: [
    {
      name: 'charmApi',
      description: 'Serves Cluster in dask.charmtx.com.',
      enabledByDefault: true,
      kinds: [CharmClusters],
      reconcilers: [charmClusterReconciler],
      metrics: [charmClusterMetrics],
    },
  ],
};
