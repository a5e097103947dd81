import { Dice } from './dice.ts';
import type { Fault, Setting } from './faults/fault.ts';
import { parseOptions } from './options.ts';
import { caughtBy, failuresOf, faultTable, safeguardTable, scenarioTable } from './report.ts';
import type { Run } from './run.ts';
import { playWithout, type Safeguard } from './safeguards.ts';
import { Stage } from './stage.ts';

const { faults, safeguards, scenarios, seed, runsEach, patienceMs } = parseOptions(process.argv.slice(2));
const say = (text: string): void =>
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(4)} s  ${text}`);

const stage = await Stage.start();
stage.patienceMs = patienceMs ?? stage.patienceMs;
try {
  say('The cluster is up');
  const references = await stage.record(scenarios);
  say('The clean runs are recorded');
  const settingFor = (name: string): Setting => ({
    stage,
    references,
    runsEach,
    dice: new Dice(seed).fork(name),
  });
  const injected: [Fault, Run[]][] = [];
  const unguarded: [Safeguard, Run[]][] = [];
  for (const fault of faults) {
    const runs = await fault.inject(settingFor(fault.name));
    const failures = failuresOf(runs);
    say([`${fault.name}: ${failures.length} of ${runs.length} runs failed`, ...failures].join('\n'));
    if (failures.length > 0) process.exitCode = 1;
    injected.push([fault, runs]);
  }
  for (const safeguard of safeguards) {
    const runs = await playWithout(safeguard, settingFor(safeguard.name));
    const isCaught = caughtBy(safeguard, runs) > 0;
    say(
      isCaught
        ? `${safeguard.name}: caught`
        : [`${safeguard.name}: NOT caught`, ...failuresOf(runs)].join('\n'),
    );
    if (!isCaught) process.exitCode = 1;
    unguarded.push([safeguard, runs]);
  }
  console.log([scenarioTable(references), faultTable(injected), safeguardTable(unguarded)].join('\n\n'));
} finally {
  await stage.cluster.stop();
}
