import { loadClusterAccess } from '@tutti/kube';
import type { ControllerDescriptor, Setting } from '@tutti/runtime';
import { compose } from './compose.ts';
import { type Flags, settingValue } from './flags.ts';
import { fail, startLogging, stopSignal } from './process.ts';
import { runtimeOptions, selectControllers, UsageError } from './settings.ts';
import { VERSION } from './version.ts';

/** Runs until a signal or a fatal error, and then ends the process. */
export async function runManager(known: readonly ControllerDescriptor[], flags: Flags): Promise<never> {
  const controllers = selectControllers(known, flags);
  const log = startLogging(flags);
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
