import { sleep } from '@tutti/kube';
import { cpuMs } from './process-use.ts';
import type { Row } from './report.ts';
import type { Tutti } from './rig.ts';
import type { Rounds } from './statistics.ts';
import { range } from './workloads.ts';

/** Slow enough that the work queue does not merge one change with the next. */
const CHANGE_EVERY_MS = 60;

/** The manager's CPU time for each of `count` changes, after as many to warm it up. */
export async function cpuPerChange(
  tutti: Tutti,
  count: number,
  change: (index: number) => Promise<unknown>,
): Promise<number> {
  const run = async (first: number): Promise<number> => {
    await tutti.manager.idle();
    const before = cpuMs(tutti);
    for (const index of range(count)) await Promise.all([change(first + index), sleep(CHANGE_EVERY_MS)]);
    return (cpuMs(tutti) - before) / count;
  };
  await run(0);
  return run(count);
}

export function growthRow(change: string, small: [string, Rounds], large: [string, Rounds]): Row {
  return {
    work: `CPU time per ${change}, ${large[0]}`,
    unit: 'ms',
    tutti: large[1],
    against: small[0],
    reference: small[1],
    limit: 1.5,
  };
}
