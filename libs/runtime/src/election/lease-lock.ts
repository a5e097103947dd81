import { type Draft, type KubeClient, type Lease, Leases, type ObjectKey } from '@tutti/kube';
import { Informer } from '../cache/informer.ts';
import type { Logger } from '../observability/logging.ts';
import { type LeaseRecord, withRecord } from './lease-record.ts';

/** The one Lease that an election is about. */
export interface LeaseLock {
  read(): Promise<Lease | undefined>;
  /** Creates it, or given a `resourceVersion` replaces that version. */
  write(lease: Draft<Lease>): Promise<Lease>;
  /** Calls back on each change, until the returned function is called. */
  watch(onChange: () => void): () => void;
}

/** Give it a client of its own with a short timeout, so that no other call can cost the lease. */
export function leaseLock(
  client: KubeClient,
  { name, namespace = '' }: ObjectKey,
  record: LeaseRecord,
  log: Logger,
): LeaseLock {
  const informer = new Informer(client, Leases, log, {
    namespaces: [namespace],
    fieldSelector: `metadata.name=${name}`,
  });
  informer.addInterest({});
  return {
    read: () => client.find(Leases, { name, namespace }),
    write: (lease) =>
      client[lease.metadata.resourceVersion ? 'update' : 'create'](Leases, withRecord(lease, record)),
    watch: (onChange) => {
      const undo = [informer.subscribe(onChange), informer.use()];
      return () => undo.forEach((step) => step());
    },
  };
}
