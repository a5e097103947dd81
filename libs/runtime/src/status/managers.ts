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
  const managers = await Promise.all(leases.map((lease) => managerOf(client, lease)));
  return managers.filter((manager) => manager !== undefined);
}

async function managerOf(client: KubeClient, lease: Lease): Promise<ManagerStatus | undefined> {
  const record = recordIn(lease);
  if (!record) return undefined;
  const { holderIdentity, acquireTime, renewTime } = lease.spec ?? {};
  const known = { lease: keyOf(lease.metadata), ...record };
  if (!holderIdentity) return { ...known, state: 'Released', since: renewTime };
  const leader = holderIdentity.replace(/_[^_]*$/, '');
  return (await hasExpired(client, lease))
    ? { ...known, state: 'Expired', leader, since: renewTime }
    : { ...known, state: 'Leading', leader, since: acquireTime };
}

async function hasExpired(client: KubeClient, { metadata, spec }: Lease): Promise<boolean> {
  if (Date.now() < Date.parse(spec?.renewTime ?? '') + (spec?.leaseDurationSeconds ?? 0) * 1000) return false;
  // This machine's clock may be ahead of the leader's.
  await sleep(SECOND_LOOK_MS);
  return (await client.find(Leases, metadata))?.spec?.renewTime === spec?.renewTime;
}
