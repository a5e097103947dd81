import { describeEnvironment, ensureImageNode, repositoryPath } from '@tutti/testing';
import { Dice } from './dice.ts';
import type { Fault, Setting } from './faults/fault.ts';
import { parseOptions } from './options.ts';
import { openPage, type Report } from './page.ts';
import { caughtBy, failuresOf, faultTable, safeguardTable, scenarioTable } from './report.ts';
import type { Run } from './run.ts';
import { playWithout, type Safeguard } from './safeguards.ts';
import { Stage } from './stage.ts';

const { faults, safeguards, scenarios, seed, runsEach, patienceMs, isComplete } = parseOptions(
  process.argv.slice(2),
);
// Another bundle's results are not this checkout's.
const save =
  isComplete && !process.env.TUTTI_BUNDLE ? openPage(repositoryPath('docs/reliability.md')) : undefined;
const say = (text: string): void =>
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(4)} s  ${text}`);

const node = await ensureImageNode();
const stage = await Stage.start();
stage.node = node;
stage.patienceMs = patienceMs ?? stage.patienceMs;
try {
  say('The cluster is up');
  const environment = await describeEnvironment(stage.cluster, node);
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
  const minutes = (performance.now() / 60_000).toFixed(0);
  const report: Report = {
    scenarios: scenarioTable(references),
    faults: faultTable(injected),
    safeguards: safeguardTable(unguarded),
    summary: `Run with seed ${seed} on ${environment}. The whole command took ${minutes} min.`,
  };
  console.log(Object.values(report).join('\n\n'));
  save?.(report);
} finally {
  await stage.cluster.stop();
}
