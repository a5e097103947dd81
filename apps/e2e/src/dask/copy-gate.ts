import { expect } from '@jest/globals';
import { eventually } from '@tutti/testing';
import { SLOW } from '../cluster.ts';
import type { DaskCluster } from './dask-cluster.ts';

/** Makes the present workers hold back every value that is asked of them, so that a retirement stays open. */
export async function closeGate(dask: DaskCluster): Promise<void> {
  await dask.python(`
def close(dask_worker):
    import asyncio
    gate = dask_worker.gate = asyncio.Event()
    dask_worker.held = 0
    async def get_data(comm, **request):
        dask_worker.held += 1
        await gate.wait()
        return await dask_worker.get_data(comm, **request)
    dask_worker.handlers["get_data"] = get_data
client.run(close)`);
}

/** Waits until a retiring worker holds back a copy. */
export function waitAtGate(dask: DaskCluster): Promise<void> {
  return eventually(async () => {
    const holding = await dask.python(`
def status_if_holding(dask_worker):
    return dask_worker.status.name if getattr(dask_worker, "held", 0) else None
return list(client.run(status_if_holding).values())`);
    expect(holding).toContain('closing_gracefully');
  }, SLOW);
}

export async function openGate(dask: DaskCluster): Promise<void> {
  await dask.python(`
def release(dask_worker):
    if hasattr(dask_worker, "gate"):
        dask_worker.held = 0
        dask_worker.gate.set()
client.run(release)`);
}
