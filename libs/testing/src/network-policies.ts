import { BlockList } from 'node:net';
import { compileSelector, type Labels, type LabelSelector, type NetworkPolicy } from '@tutti/kube';

/** A pod, or with `ip` alone a host outside the cluster. */
export interface Endpoint {
  ip?: string;
  namespace?: string;
  namespaceLabels?: Labels;
  labels?: Labels;
}

interface Peer {
  ipBlock?: { cidr: string };
  namespaceSelector?: LabelSelector;
  podSelector?: LabelSelector;
}

/** Those that select the pod. */
export function policiesFor(policies: readonly NetworkPolicy[], pod: Endpoint): NetworkPolicy[] {
  return policies.filter((policy) => isPeer(policy, { podSelector: policy.spec?.podSelector }, pod));
}

/** Whether `own` may take a connection from `other`, or open one to it. It knows no named ports or ranges. */
export function allowsTraffic(
  policies: readonly NetworkPolicy[],
  direction: 'Ingress' | 'Egress',
  own: Endpoint,
  other: Endpoint,
  port: number,
  protocol = 'TCP',
): boolean {
  const isolating = policiesFor(policies, own).filter(({ spec }) => spec?.policyTypes?.includes(direction));
  if (isolating.length === 0) return true;
  return isolating.some((policy) => {
    const { ingress = [], egress = [] } = policy.spec ?? {};
    const rules =
      direction === 'Ingress'
        ? ingress.map(({ from, ports }) => ({ peers: from, ports }))
        : egress.map(({ to, ports }) => ({ peers: to, ports }));
    return rules.some(
      ({ peers, ports }) =>
        (!peers?.length || peers.some((peer) => isPeer(policy, peer, other))) &&
        (!ports?.length ||
          ports.some((open) => (open.protocol ?? 'TCP') === protocol && (open.port ?? port) === port)),
    );
  });
}

function isPeer(
  policy: NetworkPolicy,
  { ipBlock, namespaceSelector, podSelector }: Peer,
  { ip, namespace, namespaceLabels, labels = {} }: Endpoint,
): boolean {
  if (ipBlock) {
    const [network = '', bits] = ipBlock.cidr.split('/');
    const block = new BlockList();
    block.addSubnet(network, Number(bits));
    return ip !== undefined && block.check(ip);
  }
  if (namespace === undefined || !compileSelector(podSelector).matches(labels)) return false;
  return namespaceSelector
    ? compileSelector(namespaceSelector).matches({
        ...namespaceLabels,
        'kubernetes.io/metadata.name': namespace,
      })
    : namespace === policy.metadata.namespace;
}
