import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Dice } from '../src/dice.ts';
import { playRound } from '../src/faults/fault.ts';
import { killAtWrites } from '../src/faults/kills.ts';
import { caughtBy, failuresOf } from '../src/report.ts';
import { ownWrites, playWithout } from '../src/safeguards.ts';
import { SCENARIOS } from '../src/scenarios/index.ts';
import { Stage } from '../src/stage.ts';

// One scenario for each controller. `npm run test:faults` plays all, through every fault.
const scenarios = SCENARIOS.filter(({ name }) =>
  ['dask-official', 'podgroup', 'dsworker', 'runtimetaskgroup'].includes(name),
);

let stage, setting;
beforeAll(async () => {
  stage = await Stage.start();
  setting = { stage, references: await stage.record(scenarios), dice: new Dice('sample'), runsEach: 1 };
});
afterAll(() => stage?.cluster.stop());

test('each controller recovers from kills at writes whose answers were lost', async () => {
  const runs = await killAtWrites('sample', '', 'lost', 2).inject(setting);
  expect(failuresOf(runs)).toEqual([]);
  expect(runs.some(({ strikes }) => strikes > 0)).toBe(true);
});

test('a manager that does not wait for its own writes is caught making a surplus pod', async () => {
  // For good: a lag of a set length may be over before a slow manager's next pass.
  const inject = async (round) => {
    const { proxy } = await stage.soleReplica();
    proxy.holdWatches({ path: /\/pods$/ });
    return playRound(round, 1, () => undefined);
  };
  const runs = await playWithout({ ...ownWrites, fault: { ...ownWrites.fault, inject } }, setting);
  expect(caughtBy(ownWrites, runs)).toBeGreaterThan(0);
});
