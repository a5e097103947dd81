import type { Row } from './report.ts';
import type { Rig } from './rig.ts';
import { median } from './statistics.ts';
import { range } from './workloads.ts';

export type Scenario = (rig: Rig, rounds: number) => Promise<Row[]>;

type Figures = Record<string, number>;

/**
 * Runs the contenders in turn, each on an emptied cluster, and returns the median of each figure. Another one
 * starts each round, so that none always meets a colder or a fuller API server.
 */
export async function takeTurns<Name extends string, Result extends Figures>(
  rig: Rig,
  rounds: number,
  contenders: Record<Name, () => Promise<Result>>,
): Promise<Record<Name, Result>> {
  const names = Object.keys(contenders) as Name[];
  const results = new Map<Name, Result[]>(names.map((name) => [name, []]));
  for (const round of range(rounds)) {
    const first = round % names.length;
    for (const name of [...names.slice(first), ...names.slice(0, first)]) {
      const result = await contenders[name]();
      await rig.reset();
      progress(name, result);
      results.get(name)?.push(result);
    }
  }
  const medians = (all: Result[]): Figures =>
    Object.fromEntries(
      Object.keys(all[0] ?? {}).map((key) => [key, median(all.map((each) => each[key] ?? NaN))]),
    );
  return Object.fromEntries([...results].map(([name, all]) => [name, medians(all)])) as Record<Name, Result>;
}

export function progress(name: string, figures: Figures): void {
  const shown = Object.entries(figures).map(([key, value]) => `${key}=${value.toFixed(1)}`);
  console.error(`  ${name}: ${shown.join(' ')}`);
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}
