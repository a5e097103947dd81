import { KubeError } from '@tutti/kube';
import { type ControllerDescriptor, crdsOf, OptionsError, toYaml } from '@tutti/runtime';
import { Command, CommanderError } from 'commander';
import { contextOption, type Flags, managerFlags } from './flags.ts';
import { selectionOf } from './manager-options.ts';
import { type OutputFlags, outputOption } from './output.ts';
import { addPlanCommand } from './plan/command.ts';
import { type AgentFlags, agentFlags, runAgent } from './run-agent.ts';
import { runManager } from './run-manager.ts';
import { runStatus } from './run-status.ts';
import { VERSION } from './version.ts';

const USAGE_EXIT_CODE = 2;

const EXAMPLES = `
Examples:
  tutti --controllers=dask,podgroup --namespaces=team-a,team-b
  tutti --controllers='*,-dsworker' --leader-elect
  tutti plan --controllers=dask
  tutti status --namespaces=team-a
  tutti crds --controllers=dask | kubectl apply --server-side -f -

Exit codes: 0 after a clean stop, 1 on a failure or a lost lease, 2 on bad usage.`;

/** The `tutti` command, offering these controllers. */
export async function runCommand(known: readonly ControllerDescriptor[]): Promise<void> {
  const width = Math.max(...known.map(({ name }) => name.length));
  const catalogue = known.map(({ name, description }) => `  ${name.padEnd(width)}  ${description}`);
  const program = new Command('tutti')
    .description('Runs several Kubernetes operators in one process.')
    .version(VERSION, '--version', 'Print the version')
    .helpOption('-h, --help', 'Print this help')
    .addHelpText('after', `\nControllers:\n${catalogue.join('\n')}\n${EXAMPLES}`)
    .exitOverride()
    .action((flags: Flags) => runManager(known, flags));
  for (const option of managerFlags(known)) program.addOption(option);
  program
    .command('crds')
    .description('Print the CRDs of the selected controllers and their enabled features')
    .action(() => {
      process.stdout.write(toYaml(crdsOf(selectionOf(known, program.opts<Flags>()))));
    });
  addPlanCommand(program);
  const status = program
    .command('status')
    .description('Show the leader, each controller, and every object that is not Ready')
    .addOption(outputOption())
    .addOption(contextOption())
    .action(() => runStatus(known, status.optsWithGlobals<Flags & OutputFlags>()));
  const agent = program
    .command('agent')
    .description("Run one RuntimeTask's commands on this node. The manager starts it in a pod")
    .action(() => runAgent(agent.optsWithGlobals<AgentFlags>()));
  for (const option of agentFlags()) agent.addOption(option);

  // A reader such as `head` may leave before the output ends.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
  });
  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof OptionsError || error instanceof KubeError)
      process.stderr.write(`error: ${error.message}\n`);
    else if (!(error instanceof CommanderError)) throw error;
    if (error instanceof KubeError) process.exitCode = 1;
    else process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : USAGE_EXIT_CODE;
  }
}
