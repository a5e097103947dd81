import { parseArgs } from 'node:util';
import { messageOf } from '@tutti/kube';
import { repositoryPath } from '@tutti/testing';
import { countStolenTime } from './process-use.ts';
import { holds } from './report.ts';
import { checkPage, reportOf, type Result, type Results, rowsOf, save } from './results.ts';
import { Rig } from './rig.ts';
import type { Scenario } from './scenario.ts';
import { dask } from './scenarios/dask.ts';
import { fanOut, slowFanOut } from './scenarios/fan-out.ts';
import { foreignPods } from './scenarios/foreign-pods.ts';
import { gangStart } from './scenarios/gang-start.ts';
import { gangs } from './scenarios/gangs.ts';
import { largePods } from './scenarios/large-pods.ts';
import { largeTemplates } from './scenarios/large-templates.ts';
import { fiftyThousandPods, managedPods } from './scenarios/managed-pods.ts';
import { neighbours } from './scenarios/neighbours.ts';
import { restart } from './scenarios/restart.ts';
import { tasks } from './scenarios/tasks.ts';

interface Entry {
  run: Scenario;
  /** By default. A scenario with none is measured once. */
  rounds?: number;
  onlyIfNamed?: boolean;
}

/** In the order of the table. */
const SCENARIOS = new Map<string, Entry>([
  ['fan-out', { run: fanOut, rounds: 7 }],
  ['slow-fan-out', { run: slowFanOut, rounds: 5 }],
  ['foreign-pods', { run: foreignPods, rounds: 3 }],
  ['gang-start', { run: gangStart, rounds: 3 }],
  ['managed-pods', { run: managedPods }],
  ['50000-pods', { run: fiftyThousandPods, onlyIfNamed: true }],
  ['dask', { run: dask, rounds: 3 }],
  ['neighbours', { run: neighbours, rounds: 3 }],
  ['restart', { run: restart, rounds: 3 }],
  ['large-pods', { run: largePods }],
  ['large-templates', { run: largeTemplates }],
  ['gangs', { run: gangs, rounds: 2 }],
  ['tasks', { run: tasks, rounds: 2 }],
]);

/** Each scenario gets a control plane of its own, so that none inherits another's garbage or failure. */
async function measure(scenario: Scenario, rounds: number): Promise<Result> {
  const start = performance.now();
  const rig = await Rig.start();
  try {
    const stolenShare = countStolenTime();
    const environment = await rig.describe();
    const rows = await Promise.race([scenario(rig, rounds), rig.crash()]);
    await rig.stopPrograms();
    const { longestRenewalGapMs, slowestProbeMs } = rig.vigil;
    const seconds = (performance.now() - start) / 1000;
    return { environment, seconds, stolenShare: stolenShare(), longestRenewalGapMs, slowestProbeMs, rows };
  } finally {
    await rig.stop();
  }
}

async function main(): Promise<number> {
  const { values, positionals } = parseArgs({
    options: { rounds: { type: 'string' }, 'no-save': { type: 'boolean' } },
    allowPositionals: true,
  });
  const rounds = values.rounds === undefined ? undefined : Number(values.rounds);
  if (rounds !== undefined && !(Number.isInteger(rounds) && rounds >= 1 && rounds <= 50))
    throw new Error('--rounds takes 1 to 50');
  const names = [...SCENARIOS.keys()];
  const chosen = (positionals.length > 0 ? positionals : names).map((name) => {
    const entry = SCENARIOS.get(name);
    if (!entry) throw new Error(`No scenario is named "${name}". Choose from ${names.join(', ')}`);
    return { name, ...entry };
  });
  if (process.platform !== 'linux') throw new Error('The benchmark reads /proc, so it needs Linux');
  // Another bundle's figures are not this checkout's.
  const docs = values['no-save'] || process.env.TUTTI_BUNDLE ? undefined : repositoryPath('docs');
  if (docs) checkPage(docs);

  const results: Results = {};
  const failed: string[] = [];
  for (const { name, run, onlyIfNamed, rounds: usual = 1 } of chosen) {
    if (onlyIfNamed && positionals.length === 0) continue;
    console.error(name);
    try {
      const result = await measure(run, rounds ?? usual);
      results[name] = result;
      if (docs) save(docs, names, { [name]: result });
    } catch (error) {
      failed.push(name);
      console.error(`${name} failed: ${messageOf(error)}`);
    }
  }
  console.log(reportOf(results));
  if (failed.length === 0) return rowsOf(results).every(holds) ? 0 : 1;
  console.error(`These failed, and keep their earlier rows: npm run bench -- ${failed.join(' ')}`);
  return 2;
}

// A scenario that fails leaves waits behind, which reject once its cluster stops. They must not end the run.
process.on('unhandledRejection', (error) => console.error(`  abandoned: ${messageOf(error)}`));
const code = await main().catch((error: unknown) => {
  console.error(messageOf(error));
  return 2;
});
// Nor may they keep the process alive.
process.stdout.write('', () => process.exit(code));
