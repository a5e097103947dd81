import { ConfigMaps, HorizontalPodAutoscalers, NetworkPolicies, ServiceAccounts } from '@tutti/kube';
import { allow, type Feature } from '@tutti/runtime';
import { STATEFUL_SET_PERMISSIONS } from '../../engine/watches.ts';
import { ISTIO_FEATURE, PeerAuthentications } from './istio.ts';
import { DominoClusters } from './kind.ts';
import { dominoClusterMetrics } from './metrics.ts';
import { dominoClusterReconciler } from './reconciler.ts';

export const dominoApi: Feature = {
  name: 'dominoApi',
  description: 'Serves DaskCluster in distributed-compute.dominodatalab.com.',
  enabledByDefault: true,
  kinds: [DominoClusters],
  reconcilers: [dominoClusterReconciler],
  permissions: [
    ...STATEFUL_SET_PERMISSIONS,
    ...[ServiceAccounts, ConfigMaps, NetworkPolicies, HorizontalPodAutoscalers].map((kind) =>
      allow(kind, ['create', 'update', 'delete']),
    ),
    // For its finalizers.
    allow(DominoClusters, ['patch']),
    allow(DominoClusters, ['patch'], { subresource: 'scale' }),
  ],
  metrics: [dominoClusterMetrics],
};

export const istio: Feature = {
  name: ISTIO_FEATURE,
  description: 'Makes an Istio PeerAuthentication for each Domino DaskCluster that sets istioMutualTLSMode.',
  enabledByDefault: false,
  permissions: [allow(PeerAuthentications, ['get', 'create', 'update', 'delete'])],
};
