import { type Command, Option } from 'commander';
import { parseObjectName } from '../flag-values.ts';
import { type ContextFlags, contextOption, type Flags } from '../flags.ts';
import { type OutputFlags, outputOption } from '../output.ts';

export interface PlanFlags extends Omit<Flags, 'managerLabels'>, ContextFlags, OutputFlags {
  release?: string;
  /** Absent unless the user gave them. */
  managerLabels?: Flags['managerLabels'];
}

const HELP = `
It runs Tutti's controllers on a copy of the cluster in memory. It only gets and
lists objects, and calls no pod. Give it the flags that the manager will have,
such as --controllers, --namespaces and the features: tutti --help lists them.

Examples:
  tutti plan
  tutti plan --context=production --controllers=dask --dask-domino-api=false
  tutti plan -o json | jq '.objects[] | select(.verdict != "unchanged")'

Exit codes:
  0  No pod would restart
  1  No plan could be made, as when a permission is missing
  2  Bad usage
  3  Pods would restart or be removed
  4  No restart is predicted, but something is invalid, blocked or uncertain`;

export function addPlanCommand(program: Command): void {
  const plan = program
    .command('plan')
    .description('Show what Tutti would do on taking over from other operators, and change nothing')
    .addOption(outputOption())
    .addOption(contextOption())
    .addOption(
      new Option(
        '--release <name>',
        "Tutti's Helm release, in --manager-namespace. When absent: the installed one, or tutti in tutti-system",
      ).argParser(parseObjectName),
    )
    .addHelpText('after', HELP)
    .action(async () => {
      const flags = plan.optsWithGlobals<PlanFlags>();
      if (program.getOptionValueSource('managerLabels') === 'default') delete flags.managerLabels;
      // build.js makes this a bundle of its own, with its own copy of every class. So only plain data may cross.
      const { runPlan } = await import('./run-plan.ts');
      process.exitCode = await runPlan(flags);
    });
}
