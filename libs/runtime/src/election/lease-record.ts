import type { Draft, Lease } from '@tutti/kube';
import * as z from 'zod';
import type { EffectiveController } from '../controller/features.ts';
import { parseJsonAs } from '../objects/parse-json.ts';

/** The label by which a manager's Lease is found, and the annotation that holds its record. */
export const MANAGER_KEY = 'tutti.operator/manager';

const LeaseRecord = z.object({
  version: z.string().optional(),
  /** The enabled features of each enabled controller. */
  controllers: z.record(z.string(), z.array(z.string())),
  /** Empty for all. */
  namespaces: z.array(z.string()),
});

/** What a leader says of itself in its Lease, so that `tutti status` needs none of the manager's flags. */
export type LeaseRecord = z.infer<typeof LeaseRecord>;

export function leaseRecord(
  enabled: readonly EffectiveController[],
  namespaces: readonly string[],
  version?: string,
): LeaseRecord {
  const controllers = enabled.map(({ name, enabledFeatures }): [string, string[]] => [
    name,
    [...enabledFeatures],
  ]);
  return { version, controllers: Object.fromEntries(controllers), namespaces: [...namespaces] };
}

export function withRecord(lease: Draft<Lease>, record: LeaseRecord): Draft<Lease> {
  const labels = { ...lease.metadata.labels, [MANAGER_KEY]: 'true' };
  const annotations = { ...lease.metadata.annotations, [MANAGER_KEY]: JSON.stringify(record) };
  return { ...lease, metadata: { ...lease.metadata, labels, annotations } };
}

export function recordIn(lease: Lease): LeaseRecord | undefined {
  return parseJsonAs(LeaseRecord, lease.metadata.annotations?.[MANAGER_KEY]);
}
