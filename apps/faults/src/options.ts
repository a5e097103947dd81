import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import type { Fault } from './faults/fault.ts';
import { FAULTS } from './faults/index.ts';
import { type Safeguard, SAFEGUARDS } from './safeguards.ts';
import { SCENARIOS } from './scenarios/index.ts';
import type { Scenario } from './scenarios/scenario.ts';

export interface Options {
  faults: Fault[];
  safeguards: Safeguard[];
  scenarios: Scenario[];
  seed: string;
  runsEach?: number;
  patienceMs?: number;
  /** Everything is played, with the default runs and patience. Only such a run is written into the docs. */
  isComplete: boolean;
}

const namesOf = (items: readonly { name: string }[]): string[] => items.map(({ name }) => name);

function parseCount(text: string): number {
  if (!/^[1-9]\d?$/.test(text)) throw new InvalidArgumentError('Use a whole number from 1 to 99.');
  return Number(text);
}

export function parseOptions(args: readonly string[]): Options {
  const command = new Command('npm run test:faults --')
    .description(
      "Plays each controller's main scenario through faults, on local control planes. " +
        'A complete run writes its tables into docs/reliability.md.',
    )
    .addArgument(
      new Argument('[names...]', 'faults and safeguards; all by default').choices(
        namesOf([...FAULTS, ...SAFEGUARDS]),
      ),
    )
    .addOption(new Option('--scenario <names...>', 'all by default').choices(namesOf(SCENARIOS)))
    .option('--seed <text>', 'decides every choice, though not the timing', '1')
    .option('--runs <count>', "for each scenario and fault, in place of the fault's own number", parseCount)
    .option('--patience <seconds>', 'how long a run waits for one step; 90 by default', parseCount)
    .parse(args, { from: 'user' });
  const { scenario, seed, runs, patience } = command.opts<{
    scenario?: string[];
    seed: string;
    runs?: number;
    patience?: number;
  }>();
  const named = <T extends { name: string }>(items: readonly T[], names: string[] = []): T[] =>
    items.filter(({ name }) => names.length === 0 || names.includes(name));
  const scenarios = named(SCENARIOS, scenario);
  const faults = named(FAULTS, command.args);
  const safeguards = named(SAFEGUARDS, command.args).filter((each) =>
    namesOf(scenarios).includes(each.scenario),
  );
  if (faults.length + safeguards.length === 0) command.error('error: those safeguards need other scenarios');
  const isComplete = command.args.length === 0 && !scenario && !runs && !patience;
  const patienceMs = patience && patience * 1000;
  return { faults, safeguards, scenarios, seed, runsEach: runs, patienceMs, isComplete };
}
