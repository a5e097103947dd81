/** A figure as each round measured it, or a single number for a target or what is measured once. */
export type Rounds = number | readonly number[];

export const valuesOf = (rounds: Rounds): readonly number[] =>
  typeof rounds === 'number' ? [rounds] : rounds;

/** NaN if any value is, so that a round that measured nothing cannot be sorted away. */
export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const [low, high] = [sorted[Math.ceil(sorted.length / 2) - 1], sorted[Math.floor(sorted.length / 2)]];
  if (low === undefined || high === undefined) throw new Error('Nothing was measured');
  return values.some(Number.isNaN) ? NaN : (low + high) / 2;
}

export const seconds = (ms: Rounds): number[] => valuesOf(ms).map((each) => each / 1000);
