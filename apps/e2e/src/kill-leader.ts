import { readdirSync, readFileSync } from 'node:fs';
import { expect } from '@jest/globals';
import { Leases, Pods } from '@tutti/kube';
import { eventually, RELEASE, RELEASE_NAMESPACE } from '@tutti/testing';
import { SLOW, type SuiteCluster } from './cluster.ts';

/**
 * Sends SIGKILL to the leading manager, on the built-in cluster. Even a forced deletion of its pod would send
 * SIGTERM first, and so let it hand over. Returns a function that waits until a successor leads.
 */
export async function killLeader(cluster: SuiteCluster): Promise<() => Promise<void>> {
  const { metadata, status } = await cluster.leader();
  const holder = await leaseHolder(cluster);
  const { containerID = '', restartCount = 0 } = status?.containerStatuses?.[0] ?? {};
  const id = /[0-9a-f]{64}$/.exec(containerID)?.[0];
  const [pid, ...others] = id ? processesOfContainer(id) : [];
  if (!pid || others.length > 0) throw new Error(`${metadata.name} does not have exactly one process`);
  process.kill(pid, 'SIGKILL');

  return () =>
    eventually(async () => {
      const [container] = (await cluster.client.get(Pods, metadata)).status?.containerStatuses ?? [];
      // Not `lastState`, which is empty once the kubelet has cleared the dead container away.
      expect(container?.restartCount).toBeGreaterThan(restartCount);
      expect([holder, '']).not.toContain(await leaseHolder(cluster));
    }, SLOW);
}

async function leaseHolder({ client }: SuiteCluster): Promise<string> {
  const lease = await client.get(Leases, { namespace: RELEASE_NAMESPACE, name: RELEASE });
  return lease.spec?.holderIdentity ?? '';
}

function processesOfContainer(id: string): number[] {
  const isInside = (pid: string): boolean => {
    try {
      return readFileSync(`/proc/${pid}/cgroup`, 'utf8').includes(id);
    } catch {
      return false;
    }
  };
  return readdirSync('/proc')
    .filter((entry) => /^\d+$/.test(entry) && isInside(entry))
    .map(Number);
}
