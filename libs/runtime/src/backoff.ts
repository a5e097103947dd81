/** The wait after `failures` failures in a row: `firstMs`, doubling up to `maxMs`. */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** (failures - 1), maxMs);
}

/** Between `ms` and `ms * (1 + share)`, so that clients which failed together do not retry together. */
export function jittered(ms: number, share = 1): number {
  return ms * (1 + share * Math.random());
}

/** The shortest of several waits, of which any may be absent. */
export function soonest(waits: readonly (number | undefined)[]): number | undefined {
  const least = waits.reduce<number>((min, wait) => Math.min(min, wait ?? Infinity), Infinity);
  return least === Infinity ? undefined : least;
}
