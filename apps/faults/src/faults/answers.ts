import type { Verdict } from '@tutti/testing';
import type { Dice } from '../dice.ts';
import type { Attempt } from '../run.ts';
import { type Fault, playRound } from './fault.ts';

type Strike = (attempt: Attempt, dice: Dice) => Verdict | Promise<Verdict>;

/** The manager lives on. Two runs share a scenario's writes by lot, and each has the first try of its own struck. */
function atEachWrite(name: string, title: string, strike: Strike, readsToo = true): Fault {
  return {
    name,
    title,
    async inject(setting) {
      await setting.stage.soleReplica();
      return playRound(setting, 2, (run, _, dice, index) => {
        const tried = new Set<string>();
        run.saboteur = {
          meddle: async (attempt) => {
            const key = attempt.name();
            if (tried.has(key) || !(attempt.isWrite || readsToo)) return 'relay';
            tried.add(key);
            if (setting.dice.fork(key).below(2) !== index % 2) return 'relay';
            run.strikes++;
            return strike(attempt, dice.fork(key));
          },
        };
      });
    },
  };
}

export const lostAnswers = atEachWrite('lost', 'Writes applied, and the connection cut', async (attempt) => {
  await attempt.apply();
  return 'cut' as const;
});

export const conflicts = atEachWrite('409', '409 Conflict', () => ({ code: 409 }), false);

export const throttling = atEachWrite('429', '429, with and without Retry-After', (_, dice) => ({
  code: 429,
  headers: dice.below(2) === 0 ? { 'retry-after': '0' } : undefined,
}));

export const serverErrors = atEachWrite(
  '500',
  '500, with the write applied or not',
  async (attempt, dice) => {
    if (dice.below(2) === 0) await attempt.apply();
    return { code: 500 };
  },
);
