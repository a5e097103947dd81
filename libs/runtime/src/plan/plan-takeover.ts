import { type ClusterAccess, type Deployment, KubeClient, resourceName } from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import { inParallel } from '../in-parallel.ts';
import { type CheckedOptions, checkOptions, type ManagerOptions } from '../manager/manager-options.ts';
import { createLogger } from '../observability/logging.ts';
import { ClusterReader } from './cluster-reader.ts';
import { CrdSwap } from './crd-swap.ts';
import { Findings } from './findings.ts';
import { findOperators, hasOldCrds, listWorkloads, releaseOf } from './old-operators.ts';
import { Overlay } from './overlay.ts';
import type { TakeoverPlan } from './report.ts';
import { Simulation } from './simulation.ts';
import { findOldWebhooks, listWebhooks, mutatorsOf } from './webhooks.ts';

const DEFAULT_RELEASE = { name: 'tutti', namespace: 'tutti-system' };

export interface PlanOptions {
  access: ClusterAccess;
  /** As the manager would be started. Its logger hears of the simulated reconciles. */
  manager: ManagerOptions;
  /** Every controller of the program, so that old operators of those that are left out are found too. */
  known?: readonly ControllerDescriptor[];
  /** Chooses among several installed releases, or names a new one. */
  releaseName?: string;
}

/** Predicts what a manager with these options would do to the cluster. It only gets and lists, and calls no pod. */
export async function planTakeover(options: PlanOptions): Promise<TakeoverPlan> {
  const given = checkOptions(options.manager);
  const client = KubeClient.connect(options.access, {
    userAgent: given.version ? `tutti-plan/${given.version}` : 'tutti-plan',
    qps: given.kubeApiQps,
    burst: given.kubeApiBurst,
  });
  const reader = new ClusterReader(client);
  try {
    return await predict(reader, given, options);
  } catch (error) {
    // Its message names the missing permissions.
    reader.assertComplete();
    throw error;
  } finally {
    client.close();
  }
}

async function predict(
  reader: ClusterReader,
  given: CheckedOptions,
  options: PlanOptions,
): Promise<TakeoverPlan> {
  const { enabled } = given;
  await reader.read('/version');
  const reads = [
    inParallel(
      enabled.flatMap(({ kinds }) => kinds),
      (kind) => CrdSwap.of(reader, kind),
    ),
    listWorkloads(reader),
    listWebhooks(reader),
  ] as const;
  await Promise.allSettled(reads);
  const [swaps, workloads, configurations] = await Promise.all(reads);

  const release = releaseFor(workloads.deployments, given, options);
  const overlay = new Overlay(reader, new Map(swaps.map((swap) => [resourceName(swap.kind), swap])));
  const log = given.logger ?? createLogger().child({}, { level: 'silent' });
  // As the chart would set them.
  const managerLabels = options.manager.managerLabels ?? {
    ...given.managerLabels,
    'app.kubernetes.io/instance': release.name,
  };
  const simulation = new Simulation(
    { ...given, managerNamespace: release.namespace, managerLabels },
    overlay,
    log,
  );
  await simulation.run();
  const findings = new Findings(simulation, overlay, enabled, ({ resource }) =>
    mutatorsOf(configurations, resource),
  );
  const objects = await findings.collect();

  const crds = swaps.map(({ plan }) => plan);
  const stored = simulation.subjects.map(({ object }) => object);
  const operators = findOperators(options.known ?? given.controllers, enabled, workloads, crds, stored);
  const planned = operators.filter(({ report }) => report.planned);
  const webhooks = await findOldWebhooks(reader, configurations, planned);
  const oldOperators = operators
    .filter(({ predecessor, report }) => report.workloads.length > 0 || hasOldCrds(predecessor, crds))
    .map(({ report }) => report);
  reader.assertComplete();
  return { server: reader.server, release, crds, objects, oldOperators, webhooks };
}

/** Generated network policies admit the manager's namespace, so the plan must know it. */
function releaseFor(
  deployments: readonly Deployment[],
  { managerLabels, managerNamespace }: CheckedOptions,
  { releaseName }: PlanOptions,
): TakeoverPlan['release'] {
  const installed = deployments
    .filter(({ metadata }) =>
      Object.entries(managerLabels).every(([key, value]) => metadata.labels?.[key] === value),
    )
    .flatMap((deployment) => releaseOf(deployment) ?? [])
    .filter(
      ({ name, namespace }) =>
        name === (releaseName ?? name) && namespace === (managerNamespace ?? namespace),
    );
  const only = installed.length === 1 ? installed[0] : undefined;
  return {
    name: releaseName ?? only?.name ?? DEFAULT_RELEASE.name,
    namespace: managerNamespace ?? only?.namespace ?? DEFAULT_RELEASE.namespace,
  };
}
