import { type Fault, playRound } from './fault.ts';
import { allTripped, Tripwire } from './tripwire.ts';

/** With as many runs as a scenario has writes, each is killed once. Fewer runs cost less, and more starts. */
const RUNS = 6;

/** A scenario's writes are dealt out in turn among its runs, and each run has the manager killed at its own. */
export function killAtWrites(
  name: string,
  title: string,
  answer: 'prompt' | 'lost',
  mostKills = Infinity,
): Fault {
  return {
    name,
    title,
    async inject(setting) {
      const { stage, runsEach = RUNS } = setting;
      const wires: Tripwire[] = [];
      await stage.soleReplica();
      return playRound(
        setting,
        RUNS,
        (run, { writes }, dice, index) => {
          const share = writes.filter((_, position) => position % runsEach === index);
          const chosen = dice.shuffle(share).slice(0, mostKills);
          run.plannedStrikes = chosen.length;
          wires.push(new Tripwire(run, (write) => chosen.includes(write), answer));
        },
        async () => {
          while (await allTripped(wires)) {
            await stage.stopReplicas();
            for (const wire of wires) wire.release();
            await stage.startReplica();
          }
        },
      );
    },
  };
}

export const kill = killAtWrites('kill', 'SIGKILL after each write in turn', 'prompt');
export const killUnanswered = killAtWrites('kill-unanswered', 'The same, with its answer lost', 'lost');
