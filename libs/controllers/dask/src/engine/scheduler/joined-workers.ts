import { isIP } from 'node:net';
import type { Pod } from '@tutti/kube';
import { isPodFinished } from '@tutti/runtime';
import type { DaskWorker } from '../../scheduler-rpc/answers.ts';

/** The scheduler's workers, by the pod that they run in. */
export interface JoinedWorkers {
  /** By pod name. A pod with no entry has no worker on the scheduler. */
  addresses: ReadonlyMap<string, readonly string[]>;
  /** How many workers match no pod. They run elsewhere, or in a pod that they cannot be traced to. */
  unmatched: number;
}

/** Matches by the pod's IP, and failing that by its name, as the worker's name or its host. */
export function matchWorkers(
  workers: readonly Pick<DaskWorker, 'name' | 'address'>[],
  pods: readonly Pod[],
): JoinedWorkers {
  const names = new Set(pods.map(({ metadata }) => metadata.name));
  const byIp = new Map<string, Set<string>>();
  // A finished pod still shows an address that another may have by now.
  for (const { metadata, status } of pods.filter((pod) => !isPodFinished(pod))) {
    for (const ip of [status?.podIP, ...(status?.podIPs ?? []).map(({ ip }) => ip)]) {
      const host = ip && hostOf(isIP(ip) === 6 ? `[${ip}]` : ip);
      if (host) byIp.set(host, (byIp.get(host) ?? new Set<string>()).add(metadata.name));
    }
  }

  const addresses = new Map<string, string[]>();
  let unmatched = 0;
  for (const { name, address } of workers) {
    const host = hostOf(address) ?? '';
    // Pods on the host's network can share an IP.
    const [atIp, another] = byIp.get(host) ?? [];
    const pod =
      (another === undefined ? atIp : undefined) ??
      podNamedBy(name, names) ??
      podNamedBy(host.split('.')[0] ?? '', names);
    if (pod === undefined) unmatched++;
    else if (addresses.has(pod)) addresses.get(pod)?.push(address);
    else addresses.set(pod, [address]);
  }
  return { addresses, unmatched };
}

/** With `--nworkers`, Dask appends `-0`, `-1` and so on to the name that it was given. */
export function podNamedBy(workerName: string, pods: ReadonlySet<string>): string | undefined {
  return [workerName, workerName.replace(/-\d+$/, '')].find((name) => pods.has(name));
}

/** Through URL, which gives each IPv6 address one spelling. */
function hostOf(address: string): string | undefined {
  const url = `tcp://${address.replace(/^[\w+]+:\/\//, '')}`;
  return URL.canParse(url) ? new URL(url).hostname : undefined;
}
