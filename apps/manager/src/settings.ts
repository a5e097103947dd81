import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import {
  type ControllerDescriptor,
  type EffectiveController,
  type ElectionOptions,
  featureFlag,
  isClusterScoped,
  type RuntimeOptions,
  withFeatures,
} from '@tutti/runtime';
import { type Flags, isFeatureOn } from './flags.ts';

/** client-go's allowance for the jitter on the retry period. */
const RETRY_JITTER = 1.2;

/** The flags do not make sense together. */
export class UsageError extends Error {}

export function selectControllers(
  known: readonly ControllerDescriptor[],
  flags: Flags,
): EffectiveController[] {
  const { controllers: list, namespaces = [] } = flags;
  const names = known.map(({ name }) => name);
  const valid = `the controllers are ${names.join(', ')}`;
  const unknown = list.find((item) => item !== '*' && !names.includes(item.replace(/^-/, '')));
  if (unknown)
    throw new UsageError(`unknown controller ${JSON.stringify(unknown)} in --controllers; ${valid}`);
  const both = names.find((name) => list.includes(name) && list.includes(`-${name}`));
  if (both) throw new UsageError(`--controllers both names ${both} and leaves it out`);

  const effective = known.map((controller) =>
    withFeatures(
      controller,
      (feature) =>
        isFeatureOn(flags, controller, feature) && !(feature.needsAllNamespaces && namespaces.length > 0),
    ),
  );
  const selected = effective.filter((controller) => {
    const possible = namespaces.length === 0 || !isClusterScoped(controller);
    if (!list.includes(controller.name))
      return possible && list.includes('*') && !list.includes(`-${controller.name}`);
    if (!possible)
      throw new UsageError(`${controller.name} cannot run with --namespaces: its kinds are cluster-scoped`);
    return true;
  });
  if (selected.length === 0)
    throw new UsageError(`--controllers selects nothing: start with * or name one; ${valid}`);
  selected.forEach(assertHasWork);
  return selected;
}

function assertHasWork({ name, reconcilers, features = [] }: EffectiveController): void {
  if (reconcilers.length > 0) return;
  const switches = features
    .filter((feature) => feature.reconcilers?.length)
    .map((feature) => featureFlag(name, feature.name));
  throw new UsageError(
    `${name} has nothing left to reconcile: switch on one of ${switches.join(', ')}, or leave ${name} out of --controllers`,
  );
}

export function runtimeOptions(flags: Flags, ownNamespace: string | undefined): RuntimeOptions {
  const { managerNamespace: namespace = ownNamespace, managerLabels: labels } = flags;
  return {
    namespaces: flags.namespaces ?? [],
    maxConcurrentReconciles: flags.maxConcurrentReconciles,
    reconcileTimeoutMs: flags.reconcileTimeout,
    drainTimeoutMs: flags.gracefulShutdownTimeout,
    self: namespace ? { namespace, labels } : undefined,
    election: flags.leaderElect ? electionOptions(flags, ownNamespace) : undefined,
    metricsAddress: flags.metricsBindAddress || undefined,
    healthAddress: flags.healthProbeBindAddress || undefined,
  };
}

function electionOptions(flags: Flags, ownNamespace: string | undefined): ElectionOptions {
  const {
    leaderElectionNamespace: namespace = ownNamespace,
    leaderElectionLeaseDuration: leaseDurationMs,
    leaderElectionRenewDeadline: renewDeadlineMs,
    leaderElectionRetryPeriod: retryPeriodMs,
  } = flags;
  if (!namespace) throw new UsageError('--leader-elect outside a pod needs --leader-election-namespace');
  if (leaseDurationMs <= renewDeadlineMs) {
    throw new UsageError(
      '--leader-election-lease-duration must be longer than --leader-election-renew-deadline',
    );
  }
  if (renewDeadlineMs <= RETRY_JITTER * retryPeriodMs) {
    throw new UsageError(
      `--leader-election-renew-deadline must be longer than ${RETRY_JITTER} times --leader-election-retry-period`,
    );
  }
  const identity = `${hostname()}_${randomUUID()}`;
  return {
    namespace,
    name: flags.leaderElectionId,
    identity,
    leaseDurationMs,
    renewDeadlineMs,
    retryPeriodMs,
  };
}
