import { ConfigMaps, HorizontalPodAutoscalers, NetworkPolicies, ServiceAccounts } from '@tutti/kube';
import { allow, type Feature, measures } from '@tutti/runtime';
import { workerGauges } from '../../engine/metrics.ts';
import { STATEFUL_SET_PERMISSIONS } from '../../engine/watches.ts';
import { DOMINO_AUTHOR_RIGHTS, ISTIO_AUTHOR_RIGHT } from './author-rights.ts';
import { ISTIO_FEATURE, PeerAuthentications } from './istio.ts';
import { CLUSTER_STATUSES, type DominoCluster, DominoClusters } from './kind.ts';
import { dominoClusterReconciler } from './reconciler.ts';

const dominoClusterMetrics = measures(DominoClusters, {
  phases: CLUSTER_STATUSES,
  phaseOf: ({ status }) => status?.clusterStatus,
  gauges: workerGauges(({ spec, status }: DominoCluster) => ({
    wanted: (spec as Partial<typeof spec>)?.worker?.replicas ?? 0,
    ready: status?.readyWorkers ?? 0,
    retiring: status?.retiring?.length ?? 0,
  })),
});

export const dominoApi: Feature = {
  name: 'dominoApi',
  description: 'Serves DaskCluster in distributed-compute.dominodatalab.com.',
  enabledByDefault: true,
  kinds: [DominoClusters],
  reconcilers: [dominoClusterReconciler],
  permissions: [
    ...STATEFUL_SET_PERMISSIONS,
    ...[ServiceAccounts, ConfigMaps, NetworkPolicies, HorizontalPodAutoscalers].map((kind) =>
      allow(kind, ['create', 'patch', 'delete']),
    ),
    // For its finalizers.
    allow(DominoClusters, ['patch']),
    allow(DominoClusters, ['patch'], { subresource: 'scale' }),
  ],
  authorRights: DOMINO_AUTHOR_RIGHTS,
  metrics: [dominoClusterMetrics],
};

export const istio: Feature = {
  name: ISTIO_FEATURE,
  description: 'Makes an Istio PeerAuthentication for each Domino DaskCluster that sets istioMutualTLSMode.',
  enabledByDefault: false,
  permissions: [allow(PeerAuthentications, ['get', 'create', 'patch', 'delete'])],
  authorRights: [ISTIO_AUTHOR_RIGHT],
};
