// The autoscalers' kinds, as far as they are used here. A cluster may serve neither.
import type { KubeObject, Resource } from '@tutti/kube';

export interface RequestCondition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastTransitionTime?: string;
}

export interface ProvisioningRequest extends KubeObject {
  spec: {
    provisioningClassName: string;
    podSets: { podTemplateRef: { name: string }; count: number }[];
  };
  status?: { conditions?: RequestCondition[] };
}

export const ProvisioningRequests: Resource<ProvisioningRequest> = {
  group: 'autoscaling.x-k8s.io',
  version: 'v1',
  kind: 'ProvisioningRequest',
  plural: 'provisioningrequests',
  namespaced: true,
};

export const NodePools: Resource = {
  group: 'karpenter.sh',
  version: 'v1',
  kind: 'NodePool',
  plural: 'nodepools',
  namespaced: false,
};
