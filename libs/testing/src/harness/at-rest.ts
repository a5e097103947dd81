import type { AuditedRequest } from './audit-log.ts';
import { describeRequest } from './audit.ts';
import type { Manager } from './manager.ts';
import type { TestCluster } from './test-cluster.ts';

/**
 * Restarts an idle manager, which makes it reconcile every object again, and returns what it wrote.
 * Call it once the objects have converged. The `manager` handle stays usable.
 */
export async function writesAtRest(cluster: TestCluster, manager: Manager): Promise<AuditedRequest[]> {
  await manager.idle();
  // It sends the Events that it still holds before it ends.
  await manager.stop();
  const since = await cluster.audit.mark();
  await manager.restart();
  await manager.waitUntil(async () => {
    const reconciles = await manager.metric('controller_runtime_reconcile_total');
    if (reconciles === 0) throw new Error('it has reconciled nothing since its restart');
  });
  await manager.idle();
  return cluster.audit.writes({ since });
}

/** Throws, listing them, if `writesAtRest` finds any writes. */
export async function expectNoWritesAtRest(cluster: TestCluster, manager: Manager): Promise<void> {
  const writes = await writesAtRest(cluster, manager);
  if (writes.length > 0)
    throw new Error(`The manager wrote at rest:\n${writes.map(describeRequest).join('\n')}`);
}
