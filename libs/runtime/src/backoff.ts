/** The wait after `failures` failures in a row: `firstMs`, doubling up to `maxMs`. */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** (failures - 1), maxMs);
}

/** Between `ms` and `ms * (1 + share)`, so that clients which failed together do not retry together. */
export function jittered(ms: number, share = 1): number {
  return ms * (1 + share * Math.random());
}
