import { writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { messageOf } from '@tutti/kube';
import { repositoryPath } from '@tutti/testing';
import { chartOf } from './chart.ts';
import { countStolenTime } from './process-use.ts';
import { holds, resultsTable, type Row } from './report.ts';
import { Rig } from './rig.ts';
import type { Scenario } from './scenario.ts';
import { dask } from './scenarios/dask.ts';
import { fanOut, slowFanOut } from './scenarios/fan-out.ts';
import { gangs } from './scenarios/gangs.ts';
import { largePods } from './scenarios/large-pods.ts';
import { largeTemplates } from './scenarios/large-templates.ts';
import { foreignPods, managedPods } from './scenarios/many-pods.ts';
import { neighbours } from './scenarios/neighbours.ts';
import { restart } from './scenarios/restart.ts';
import { tasks } from './scenarios/tasks.ts';

const SCENARIOS = new Map<string, Scenario>([
  ['fan-out', fanOut],
  ['slow-fan-out', slowFanOut],
  ['neighbours', neighbours],
  ['dask', dask],
  ['restart', restart],
  ['gangs', gangs],
  ['tasks', tasks],
  ['foreign-pods', foreignPods],
  ['large-pods', largePods],
  ['large-templates', largeTemplates],
  ['managed-pods', managedPods],
]);
const CHART = 'docs/performance.svg';
/** One and a half times the lease's retry period, and the kubelet's default timeout for a probe. */
const [RENEWAL_GAP_MS, PROBE_MS] = [3000, 1000];

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    options: { rounds: { type: 'string', default: '3' } },
    allowPositionals: true,
  });
  const rounds = Number(values.rounds);
  if (!Number.isInteger(rounds) || rounds < 1 || rounds > 50) throw new Error('--rounds takes 1 to 50');
  const unknown = positionals.find((name) => !SCENARIOS.has(name));
  if (unknown)
    throw new Error(`No scenario is named "${unknown}". Choose from ${[...SCENARIOS.keys()].join(', ')}`);
  if (process.platform !== 'linux') throw new Error('The benchmark reads /proc, so it needs Linux');

  const rig = await Rig.start();
  const stolenShare = countStolenTime();
  const rows: Row[] = [];
  try {
    for (const [name, scenario] of SCENARIOS) {
      if (positionals.length > 0 && !positionals.includes(name)) continue;
      console.error(name);
      rows.push(...(await scenario(rig, rounds)));
      await rig.reset();
    }
    const { longestRenewalGapMs: gapMs, slowestProbeMs } = rig.vigil;
    const common = { unit: 'ms', against: 'target', limit: 1 };
    // Some scenarios stop each manager before its first renewal. Only a run of all must have seen one.
    if (gapMs > 0 || positionals.length === 0) {
      const work = 'Longest time between lease renewals';
      rows.push({ ...common, work, tutti: gapMs > 0 ? gapMs : NaN, reference: RENEWAL_GAP_MS });
    } else console.error('No manager ran long enough to renew its lease, so that row is left out');
    rows.push({ ...common, work: 'Slowest answer of /healthz', tutti: slowestProbeMs, reference: PROBE_MS });
  } finally {
    console.log(
      `${resultsTable(rows)}\n\nNode ${process.version}, ${availableParallelism()} cores, ${rounds} rounds, ` +
        `${(100 * stolenShare()).toFixed(1)}% of the CPU time stolen`,
    );
    await rig.stop();
  }
  if (positionals.length === 0) writeFileSync(repositoryPath(CHART), chartOf(rows));
  if (!rows.every(holds)) process.exitCode = 1;
}

await main().catch((error: unknown) => {
  console.error(messageOf(error));
  process.exitCode = 2;
});
