import { type ClusterAccess, KubeClient, Namespaces, resourceName } from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import { FatalError } from '../errors.ts';
import { inParallel } from '../in-parallel.ts';
import { type CheckedOptions, checkOptions, type ManagerOptions } from '../manager/manager-options.ts';
import { createLogger } from '../observability/logging.ts';
import { ClusterReader } from './cluster-reader.ts';
import { CrdSwap } from './crd-swap.ts';
import { Findings } from './findings.ts';
import { findOperators, hasOldCrds, listWorkloads } from './old-operators.ts';
import { Overlay } from './overlay.ts';
import { findOwnRelease, partsOf } from './own-release.ts';
import type { TakeoverPlan } from './report.ts';
import { Simulation } from './simulation.ts';
import { findOldWebhooks, listWebhooks, mutatorsOf } from './webhooks.ts';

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
    checkNamespaces(reader, given.namespaces),
  ] as const;
  await Promise.allSettled(reads);
  const [swaps, workloads, configurations] = await Promise.all(reads);

  const { release, args } = findOwnRelease(workloads.deployments, given, options.releaseName);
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
  const known = options.known ?? given.controllers;
  const parts = partsOf(known, given, args, new Set(simulation.subjects.map(({ resource }) => resource)));
  const operators = findOperators(known, parts, workloads, crds, stored);
  const planned = operators.filter(({ report }) => report.planned);
  const webhooks = await findOldWebhooks(reader, configurations, planned);
  const oldOperators = operators
    .filter(
      ({ predecessor, report }) =>
        report.workloads.length + report.unconfirmed.length > 0 || hasOldCrds(predecessor, crds),
    )
    .map(({ report }) => report);
  reader.assertComplete();
  return { server: reader.server, release, parts, crds, objects, oldOperators, webhooks };
}

/** A list in a mistyped namespace is empty, which would pass for a takeover that disturbs nothing. */
async function checkNamespaces(reader: ClusterReader, names: readonly string[]): Promise<void> {
  const found = await inParallel(names, (name) => reader.find(Namespaces, { name }));
  const missing = names.filter((_, index) => !found[index]);
  if (missing.length > 0) throw new FatalError(`the cluster has no namespace named ${missing.join(' or ')}`);
}
