import type { Row } from './report.ts';
import type { Rig } from './rig.ts';
import { range } from './workloads.ts';

export type Scenario = (rig: Rig, rounds: number) => Promise<Row[]>;

type Figures = Record<string, number>;
/** Each figure as every round measured it. */
export type ByRound<Result> = Record<keyof Result, number[]>;

/**
 * Runs the contenders in turn, by default each on an emptied cluster, and returns every round's figures. Another one
 * starts each round, so that none always meets a colder or a fuller API server.
 */
export async function takeTurns<Name extends string, Result extends Figures>(
  rig: Rig,
  rounds: number,
  contenders: Record<Name, () => Promise<Result>>,
  between = (): Promise<void> => rig.reset(),
): Promise<Record<Name, ByRound<Result>>> {
  const names = Object.keys(contenders) as Name[];
  const results = new Map<Name, Result[]>(names.map((name) => [name, []]));
  for (const round of range(rounds)) {
    const first = round % names.length;
    for (const name of [...names.slice(first), ...names.slice(0, first)]) {
      // Before and not after, because nothing needs deleting once the scenario is over.
      await between();
      const result = await contenders[name]();
      progress(name, result);
      results.get(name)?.push(result);
    }
  }
  const byRound = (all: Result[]): Record<string, number[]> =>
    Object.fromEntries(Object.keys(all[0] ?? {}).map((key) => [key, all.map((each) => each[key] ?? NaN)]));
  const entries = [...results].map(([name, all]) => [name, byRound(all)]);
  return Object.fromEntries(entries) as Record<Name, ByRound<Result>>;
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
