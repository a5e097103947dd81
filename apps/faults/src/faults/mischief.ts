import { type Fault, playRound } from './fault.ts';
import { EACH_KIND, lagEach } from './watches.ts';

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
        (runs) => lagEach(proxy, isStale ? EACH_KIND : [], runs, setting.dice),
      );
    },
  };
}

export const randomMoves = mischief('random', 'Random edits, deletions and re-creations', 3, false);
export const staleRandomMoves = mischief('random-stale', 'The same, with every cache stale', 3, true);
