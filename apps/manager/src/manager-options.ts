import {
  type ControllerDescriptor,
  type EffectiveController,
  effectiveController,
  type Hints,
  isClusterScoped,
  type ManagerOptions,
  OptionsError,
} from '@tutti/runtime';
import { featureFlag, featuresOf, type Flags, optionFlag, settingsOf } from './flags.ts';

/** Prints the controller's CRDs, but none of a feature that is off: those may belong to another operator. */
function crdsCommand({ name, features = [], enabledFeatures }: EffectiveController): string {
  const flags = features
    .filter(
      (feature) => feature.kinds?.length && enabledFeatures.has(feature.name) !== feature.enabledByDefault,
    )
    .map((feature) => `${featureFlag(name, feature.name)}=${String(!feature.enabledByDefault)}`);
  return ['tutti crds', `--controllers=${name}`, ...flags].join(' ');
}

/** Makes the runtime's messages speak of flags, the chart and the command. */
export const HINTS: Hints = {
  option: optionFlag,
  feature: featureFlag,
  installCrds: (controller) =>
    `with the chart, or with: ${crdsCommand(controller)} | kubectl apply --server-side --force-conflicts -f -`,
  grantPermissions: 'as the chart does',
};

/** The options that say what to manage. */
export function selectionOf(known: readonly ControllerDescriptor[], flags: Flags): ManagerOptions {
  const controllers = selectControllers(known, flags);
  return {
    controllers,
    features: featuresOf(controllers, flags),
    namespaces: flags.namespaces,
    hints: HINTS,
  };
}

export function managerOptions(known: readonly ControllerDescriptor[], flags: Flags): ManagerOptions {
  const selection = selectionOf(known, flags);
  return {
    ...selection,
    settings: settingsOf(selection.controllers, flags),
    kubeconfig: flags.kubeconfig,
    managerNamespace: flags.managerNamespace,
    managerLabels: flags.managerLabels,
    leaderElect: flags.leaderElect,
    leaderElectionNamespace: flags.leaderElectionNamespace,
    leaderElectionId: flags.leaderElectionId,
    leaderElectionLeaseDurationMs: flags.leaderElectionLeaseDuration,
    leaderElectionRenewDeadlineMs: flags.leaderElectionRenewDeadline,
    leaderElectionRetryPeriodMs: flags.leaderElectionRetryPeriod,
    metricsBindAddress: flags.metricsBindAddress,
    metricsSecure: flags.metricsSecure,
    metricsCertPath: flags.metricsCertPath,
    metricsCertName: flags.metricsCertName,
    metricsCertKey: flags.metricsCertKey,
    healthProbeBindAddress: flags.healthProbeBindAddress,
    maxConcurrentReconciles: flags.maxConcurrentReconciles,
    reconcileTimeoutMs: flags.reconcileTimeout,
    gracefulShutdownTimeoutMs: flags.gracefulShutdownTimeout,
    kubeApiQps: flags.kubeApiQps,
    kubeApiBurst: flags.kubeApiBurst,
  };
}

function selectControllers(known: readonly ControllerDescriptor[], flags: Flags): ControllerDescriptor[] {
  const { controllers: list, namespaces = [] } = flags;
  const names = known.map(({ name }) => name);
  const valid = `the controllers are ${names.join(', ')}`;
  const unknown = list.find((item) => item !== '*' && !names.includes(item.replace(/^-/, '')));
  if (unknown)
    throw new OptionsError(`unknown controller ${JSON.stringify(unknown)} in --controllers; ${valid}`);
  const both = names.find((name) => list.includes(name) && list.includes(`-${name}`));
  if (both) throw new OptionsError(`--controllers both names ${both} and leaves it out`);

  const features = featuresOf(known, flags);
  const canRun = (controller: ControllerDescriptor): boolean =>
    namespaces.length === 0 || !isClusterScoped(effectiveController(controller, { features }));
  const selected = known.filter(
    (controller) =>
      list.includes(controller.name) ||
      (list.includes('*') && !list.includes(`-${controller.name}`) && canRun(controller)),
  );
  if (selected.length === 0)
    throw new OptionsError(`--controllers selects nothing: start with * or name one; ${valid}`);
  return selected;
}
