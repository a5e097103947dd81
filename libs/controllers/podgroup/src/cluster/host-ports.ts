import type { PodSpec } from '@tutti/kube';

const ANY_ADDRESS = '0.0.0.0';

export interface HostPort {
  port: number;
  protocol: string;
  address: string;
}

/** An init container's ports count only if it is a sidecar. */
export function hostPortsOf({ containers, initContainers = [], hostNetwork }: PodSpec): HostPort[] {
  const taken: HostPort[] = [];
  const sidecars = initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always');
  for (const { ports = [] } of [...sidecars, ...containers]) {
    for (const { hostPort = 0, containerPort, protocol = 'TCP', hostIP = ANY_ADDRESS } of ports) {
      const port = hostPort === 0 && hostNetwork ? containerPort : hostPort;
      if (port > 0) taken.push({ port, protocol, address: hostIP });
    }
  }
  return taken;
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
