import { keyOf, type KubeClient, type Lease, Leases, sleep } from '@tutti/kube';
import { type LeaseRecord, MANAGER_KEY, recordIn } from '../election/lease-record.ts';

/** A leader renews every 2 s by default. */
const SECOND_LOOK_MS = 3000;

export interface ManagerStatus extends LeaseRecord {
  /** As `namespace/name`. */
  lease: string;
  /** `Released` after a clean stop, and `Expired` when the holder no longer renews. */
  state: 'Leading' | 'Released' | 'Expired';
  /** The holder's host name, which is its pod's name. */
  leader?: string;
  /** When the state began. */
  since?: string;
}

/** The managers that have a Lease in the namespace, or in any without one. */
export async function findManagers(client: KubeClient, namespace?: string): Promise<ManagerStatus[]> {
  const leases = await client.list(Leases, { namespace, labelSelector: MANAGER_KEY });
  const current = await Promise.all(leases.map((lease) => lookAgainIfExpired(client, lease)));
  return current.filter((manager) => manager !== undefined);
}

/** This machine's clock may be ahead of the leader's, and a standby may be about to take over. */
async function lookAgainIfExpired(client: KubeClient, lease: Lease): Promise<ManagerStatus | undefined> {
  const { holderIdentity, renewTime = '', leaseDurationSeconds = 0 } = lease.spec ?? {};
  if (!holderIdentity || Date.now() < Date.parse(renewTime) + leaseDurationSeconds * 1000)
    return managerOf(lease, false);
  await sleep(SECOND_LOOK_MS);
  const later = await client.find(Leases, lease.metadata);
  return later && managerOf(later, later.spec?.renewTime === lease.spec?.renewTime);
}

function managerOf(lease: Lease, hasExpired: boolean): ManagerStatus | undefined {
  const record = recordIn(lease);
  if (!record) return undefined;
  const { holderIdentity, acquireTime, renewTime } = lease.spec ?? {};
  const known = { lease: keyOf(lease.metadata), ...record };
  if (!holderIdentity) return { ...known, state: 'Released', since: renewTime };
  const leader = holderIdentity.replace(/_[^_]*$/, '');
  return hasExpired
    ? { ...known, state: 'Expired', leader, since: renewTime }
    : { ...known, state: 'Leading', leader, since: acquireTime };
}
