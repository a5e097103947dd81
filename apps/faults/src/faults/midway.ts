import type { Run } from '../run.ts';
import { playRound, type Setting } from './fault.ts';
import { allTripped, Tripwire } from './tripwire.ts';

/**
 * Brings each run to a seeded write, whose answer is kept back, and then has `strike` hit them all. `resume`
 * delivers the answers, and cuts off any write that came meanwhile.
 */
export function strikeMidway(
  setting: Setting,
  strike: (resume: () => void, runs: readonly Run[]) => Promise<void>,
): Promise<Run[]> {
  const wires: Tripwire[] = [];
  return playRound(
    setting,
    2,
    (run, { writes }, dice) => {
      // Any later write will do, since a run need not make every status write that the clean run made.
      const chosen = writes.slice(dice.below(writes.length));
      run.plannedStrikes = 1;
      wires.push(new Tripwire(run, (write) => run.strikes === 0 && chosen.includes(write), 'late'));
    },
    async (runs) => {
      await allTripped(wires);
      const resume = (): void => {
        for (const wire of wires) {
          wire.run.saboteur = undefined;
          wire.release();
        }
      };
      await strike(resume, runs);
    },
  );
}
