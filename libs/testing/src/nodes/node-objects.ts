import { type Draft, formatMicroTime, formatTime, type Labels, type Lease, type Node } from '@tutti/kube';
import { NODE_ADDRESS } from './pod-status.ts';

export interface NodeOptions {
  name: string;
  labels?: Labels;
  taints?: NonNullable<Node['spec']>['taints'];
  /** Entries that replace or add to the ample default. */
  capacity?: Record<string, string>;
  /** The API server's version by default. */
  kubeletVersion?: string;
}

export const LEASE_SECONDS = 40;

const NODE_INFO = {
  architecture: 'amd64',
  operatingSystem: 'linux',
  osImage: 'Simulated',
  bootID: '',
  containerRuntimeVersion: '',
  kernelVersion: '',
  kubeProxyVersion: '',
  machineID: '',
  systemUUID: '',
};

export function nodeObject(
  { name, labels, taints, capacity }: NodeOptions,
  kubeletVersion: string,
): Draft<Node> {
  const resources = { cpu: '1000', memory: '4Ti', 'ephemeral-storage': '10Ti', pods: '10000', ...capacity };
  return {
    metadata: { name, labels: { 'kubernetes.io/hostname': name, 'kubernetes.io/os': 'linux', ...labels } },
    spec: { taints },
    status: {
      capacity: resources,
      allocatable: resources,
      nodeInfo: { ...NODE_INFO, kubeletVersion },
      addresses: [{ type: 'InternalIP', address: NODE_ADDRESS }],
      conditions: [
        {
          type: 'Ready',
          status: 'True',
          reason: 'Simulated',
          message: 'This node is simulated and runs no containers',
          lastTransitionTime: formatTime(new Date()),
        },
      ],
    },
  };
}

export function nodeLease({ metadata: { name, uid } }: Node): Draft<Lease> {
  return {
    metadata: {
      name,
      namespace: 'kube-node-lease',
      ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name, uid }],
    },
    spec: {
      holderIdentity: name,
      leaseDurationSeconds: LEASE_SECONDS,
      renewTime: formatMicroTime(new Date()),
    },
  };
}
