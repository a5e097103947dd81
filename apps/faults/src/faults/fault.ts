import type { Dice } from '../dice.ts';
import type { Reference, Run } from '../run.ts';
import type { Stage } from '../stage.ts';

export interface Setting {
  stage: Stage;
  references: readonly Reference[];
  dice: Dice;
  /** Runs for each scenario, in place of the fault's own number. */
  runsEach?: number;
}

export interface Fault {
  /** For the command line. */
  name: string;
  /** For the table. */
  title: string;
  /** Returns the runs, played and judged. */
  inject(setting: Setting): Promise<Run[]>;
}

/** Prepares runs of each scenario, has `arm` set each up, and plays them beside `direct`. */
export async function playRound(
  { stage, references, dice, runsEach }: Setting,
  count: number,
  arm: (run: Run, reference: Reference, dice: Dice, index: number) => void,
  direct?: (runs: readonly Run[]) => Promise<void>,
): Promise<Run[]> {
  const prepared = references.flatMap((reference) =>
    Array.from({ length: runsEach ?? count }, async (_, index) => {
      const run = await stage.prepare(reference.scenario);
      arm(run, reference, dice.fork(`${reference.scenario.name}/${index}`), index);
      return [run, reference] as const;
    }),
  );
  const cast = new Map(await Promise.all(prepared));
  const runs = [...cast.keys()];
  await stage.play(cast, direct && (() => direct(runs)));
  return runs;
}
