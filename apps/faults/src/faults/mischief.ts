import { type Fault, playRound } from './fault.ts';
import { EACH_KIND, lag } from './watches.ts';

function mischief(name: string, title: string, count: number, isStale: boolean): Fault {
  return {
    name,
    title,
    async inject(setting) {
      const { proxy } = await setting.stage.soleReplica();
      return playRound(
        setting,
        count,
        (run, _, dice) => (run.mischiefDice = dice),
        async (runs) => {
          const matches = isStale ? EACH_KIND : [];
          await Promise.all(matches.map((match, index) => lag(proxy, match, runs, setting.dice.fork(index))));
        },
      );
    },
  };
}

export const randomMoves = mischief('random', 'Random edits, deletions and re-creations', 3, false);
export const staleRandomMoves = mischief('random-stale', 'The same, with every cache stale', 3, true);
