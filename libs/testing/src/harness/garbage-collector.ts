import { randomUUID } from 'node:crypto';
import { Pods } from '@tutti/kube';
import { eventually } from '../eventually.ts';
import { buildPod } from '../objects.ts';
import type { TestCluster } from './test-cluster.ts';

/**
 * Waits until the garbage collector has seen every pod made so far, by giving it a later one to collect. It orphans
 * only the dependents that it knows, and deletes the others once it hears of them.
 */
export async function collectorCatchesUp({ client }: TestCluster, namespace: string): Promise<void> {
  const ownerReferences = [{ apiVersion: 'v1', kind: 'ConfigMap', name: 'absent', uid: randomUUID() }];
  const unscheduled = { schedulingGates: [{ name: 'example.com/never' }] };
  const { metadata } = await client.create(
    Pods,
    buildPod({ namespace, name: 'garbage', ownerReferences }, unscheduled),
  );
  await eventually(async () => {
    if (await client.find(Pods, metadata)) throw new Error('The garbage collector has yet to delete its pod');
  });
}
