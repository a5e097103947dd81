import type { PodSpec } from '@tutti/kube';

const ANY_ADDRESS = '0.0.0.0';

export interface HostPort {
  port: number;
  protocol: string;
  address: string;
}

/** An init container's ports count only if it is a sidecar. */
export function hostPortsOf({ containers, initContainers = [], hostNetwork }: PodSpec): HostPort[] {
  return [...initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always'), ...containers]
    .flatMap(({ ports = [] }) => ports)
    .flatMap(({ hostPort = 0, containerPort, protocol = 'TCP', hostIP = ANY_ADDRESS }) => {
      const port = hostPort === 0 && hostNetwork ? containerPort : hostPort;
      return port > 0 ? { port, protocol, address: hostIP } : [];
    });
}

/** The first of `wanted` that cannot share a node with `taken`. */
export function portInUse(
  wanted: readonly HostPort[],
  taken: readonly HostPort[] = [],
): HostPort | undefined {
  return wanted.find(({ port, protocol, address }) =>
    taken.some(
      (other) =>
        other.port === port &&
        other.protocol === protocol &&
        (other.address === address || other.address === ANY_ADDRESS || address === ANY_ADDRESS),
    ),
  );
}
