import 'reflect-metadata';
import { KubeError, loadClusterAccess } from '@tutti/kube';
import { createLogger, FatalError, OptionsError, planTakeover, type TakeoverPlan } from '@tutti/runtime';
import { CONTROLLERS } from '../controllers.ts';
import { managerOptions } from '../manager-options.ts';
import { oneLine, printResult } from '../output.ts';
import { VERSION } from '../version.ts';
import type { PlanFlags } from './command.ts';
import { migrationSteps } from './steps.ts';
import { formatPlan } from './text.ts';
import { kubeconfigsOf, Tools } from './tools.ts';

const EXIT = { clean: 0, failure: 1, usage: 2, restarts: 3, attention: 4 };

/** Prints the plan, and returns the exit code. */
export async function runPlan(flags: PlanFlags): Promise<number> {
  try {
    const { logLevel: level, logFormat: format, managerLabels } = flags;
    const options = managerOptions(CONTROLLERS, { ...flags, managerLabels: {} });
    // The reconcilers' log tells of writes as if they had happened.
    const logger = level === 'debug' ? createLogger({ level, format }) : undefined;
    const access = loadClusterAccess(flags.kubeconfig, process.env, flags.context);
    const plan = await planTakeover({
      access,
      manager: { ...options, managerLabels, logger, version: VERSION },
      known: CONTROLLERS,
      releaseName: flags.release,
    });
    const tools = new Tools(kubeconfigsOf(flags.kubeconfig, process.env), access.context);
    printResult({ ...plan, steps: migrationSteps(plan, tools, flags.namespaces) }, flags, formatPlan);
    return exitCodeOf(plan);
  } catch (error) {
    if (!(error instanceof OptionsError || error instanceof FatalError || error instanceof KubeError))
      throw error;
    process.stderr.write(`error: ${oneLine(error.message)}\n`);
    return error instanceof OptionsError ? EXIT.usage : EXIT.failure;
  }
}

function exitCodeOf({ objects, crds }: TakeoverPlan): number {
  if (objects.some(({ verdict }) => verdict === 'restart')) return EXIT.restarts;
  const isCertain = objects.every(
    ({ verdict, uncertainties }) => ['change', 'unchanged'].includes(verdict) && uncertainties.length === 0,
  );
  return isCertain && crds.every(({ problem }) => !problem) ? EXIT.clean : EXIT.attention;
}
