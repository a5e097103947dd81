import { KubeError, loadClusterAccess } from '@tutti/kube';
import {
  type ControllerDescriptor,
  createLogger,
  FatalError,
  type Logger,
  type Setting,
} from '@tutti/runtime';
import { compose } from './compose.ts';
import { type Flags, settingValue } from './flags.ts';
import { runtimeOptions, selectControllers, UsageError } from './settings.ts';
import { VERSION } from './version.ts';

/** Runs until a signal or a fatal error, and then ends the process. */
export async function runManager(known: readonly ControllerDescriptor[], flags: Flags): Promise<never> {
  const controllers = selectControllers(known, flags);
  const log = createLogger({
    level: flags.logLevel,
    format: flags.logFormat ?? (process.stderr.isTTY ? 'text' : 'json'),
  });
  process.on('uncaughtException', (error) => fail(log, error));
  try {
    const access = loadClusterAccess(flags.kubeconfig);
    const options = runtimeOptions(flags, access.namespace);
    const transport = { userAgent: `tutti/${VERSION}`, qps: flags.kubeApiQps, burst: flags.kubeApiBurst };
    const features = controllers.flatMap(({ name, enabledFeatures }) =>
      [...enabledFeatures].map((feature) => `${name}.${feature}`),
    );
    log.info(
      {
        version: VERSION,
        controllers: controllers.map(({ name }) => name),
        features,
        namespaces: flags.namespaces,
      },
      'Starting',
    );
    const valueOfSetting = (setting: Setting): unknown => settingValue(flags, setting);
    await compose({ controllers, valueOfSetting, access, transport, options, log }).run(stopSignal(log));
  } catch (error) {
    if (error instanceof UsageError) throw error;
    fail(log, error);
  }
  log.info('Stopped');
  process.exit(0);
}

export function stopSignal(log: Logger): AbortSignal {
  const stop = new AbortController();
  for (const name of ['SIGTERM', 'SIGINT']) {
    process.on(name, () => {
      if (stop.signal.aborted)
        fail(log, new FatalError(`a second ${name} ended the process before it had drained`));
      stop.abort(new FatalError(`received ${name}`));
    });
  }
  return stop.signal;
}

export function fail(log: Logger, error: unknown): never {
  if (error instanceof FatalError || error instanceof KubeError) log.error(error.message);
  else log.error({ err: error }, 'Tutti failed on a bug; please report it');
  process.exit(1);
}
