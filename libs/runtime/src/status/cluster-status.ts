import {
  CustomResourceDefinitions,
  isForbidden,
  isNotFound,
  type KubeClient,
  type KubeObject,
  messageOf,
  resourceName,
} from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import { withFeatures } from '../controller/features.ts';
import { type LeaseRecord, leaseRecord } from '../election/lease-record.ts';
import { healthRulesOf } from '../health/health.ts';
import { incompatibilityOf } from '../kinds/crd-compatibility.ts';
import type { CustomKind } from '../kinds/custom-kind.ts';
import { effectiveController, type ManagerOptions } from '../manager/manager-options.ts';
import type { Cause } from '../objects/problem.ts';
import { isListed, scopesOf } from '../options.ts';
import { findManagers, type ManagerStatus } from './managers.ts';
import { notReady, type NotReadyObject } from './objects.ts';

export interface ControllerStatus {
  name: string;
  /** `Unknown` when no Lease was found, as for a manager without leader election. */
  state: 'Running' | 'NoLeader' | 'Off' | 'Unknown';
  objects: number;
  notReady: number;
  /** The kinds that a manager skips, each with the cause. */
  skipped: string[];
}

export interface ClusterStatus {
  /** Absent if the user may not read Leases. */
  managers?: ManagerStatus[];
  controllers: ControllerStatus[];
  notReady: NotReadyObject[];
  /** What the user may not read, and is therefore missing above. */
  errors: string[];
}

export type StatusOptions = Pick<
  ManagerOptions,
  'controllers' | 'features' | 'namespaces' | 'leaderElectionNamespace'
>;

/** Reads the managers' Leases and the objects that they serve. With no Lease, the options say what is served. */
export async function readClusterStatus(client: KubeClient, options: StatusOptions): Promise<ClusterStatus> {
  const errors: string[] = [];
  const ifAllowed = <T>(read: Promise<T>): Promise<T | undefined> =>
    read.catch((error: unknown) => {
      if (!isForbidden(error)) throw error;
      errors.push(messageOf(error));
      return undefined;
    });

  const found = await ifAllowed(findManagers(client, options.leaderElectionNamespace));
  const managers = found ?? [];
  const assumed = leaseRecord(
    options.controllers.map((controller) => effectiveController(controller, options)),
    [],
  );
  const records = managers.length > 0 ? managers : [assumed];
  const status: ClusterStatus = { managers: found, controllers: [], notReady: [], errors };

  for (const controller of options.controllers) {
    const { name } = controller;
    const row: ControllerStatus = {
      name,
      state: stateOf(name, managers),
      objects: 0,
      notReady: 0,
      skipped: [],
    };
    status.controllers.push(row);
    for (const [kind, servers] of servedKinds(controller, records)) {
      const crd = await ifAllowed(crdStateOf(client, kind));
      const skipped = crd?.fault && `${resourceName(kind)} is skipped, because its CRD ${crd.fault}`;
      if (skipped) row.skipped.push(skipped);
      if (crd?.isServed === false) continue;
      const rules = healthRulesOf(controller, kind);
      const judge = (object: KubeObject): NotReadyObject | undefined => {
        row.objects++;
        return notReady(kind, rules, object, whyUnserved(object, servers, skipped));
      };
      for (const namespace of scopesOf({ namespaces: (kind.namespaced && options.namespaces) || [] })) {
        const listed = (await ifAllowed(client.list(kind, { namespace }, judge).catch(noneIfAbsent))) ?? [];
        row.notReady += listed.length;
        status.notReady = status.notReady.concat(listed);
      }
    }
  }
  return status;
}

/** A user who may not read CRDs learns only from the list that one is missing. */
function noneIfAbsent(error: unknown): never[] {
  if (isNotFound(error)) return [];
  throw error;
}

function stateOf(controller: string, managers: readonly ManagerStatus[]): ControllerStatus['state'] {
  if (managers.length === 0) return 'Unknown';
  const hosts = managers.filter(({ controllers }) => controller in controllers);
  if (hosts.length === 0) return 'Off';
  return hosts.some(({ state }) => state === 'Leading') ? 'Running' : 'NoLeader';
}

/** Each kind that some manager reconciles, with those managers. The other kinds may belong to another operator. */
function servedKinds(
  controller: ControllerDescriptor,
  records: readonly LeaseRecord[],
): Map<CustomKind, LeaseRecord[]> {
  const served = new Map<CustomKind, LeaseRecord[]>();
  for (const record of records) {
    const features = record.controllers[controller.name];
    if (!features) continue;
    const { kinds, reconcilers } = withFeatures(controller, ({ name }) => features.includes(name));
    for (const kind of kinds.filter((each) => reconcilers.some((reconciler) => reconciler.for === each)))
      served.set(kind, [...(served.get(kind) ?? []), record]);
  }
  return served;
}

async function crdStateOf(
  client: KubeClient,
  kind: CustomKind,
): Promise<{ isServed: boolean; fault?: string }> {
  const crd = await client.find(CustomResourceDefinitions, { name: resourceName(kind) });
  if (!crd) return { isServed: false, fault: 'is not installed' };
  const isServed = crd.spec.versions.some(({ name, served }) => served && name === kind.version);
  return { isServed, fault: incompatibilityOf(kind, crd) };
}

function whyUnserved(
  { metadata }: KubeObject,
  servers: readonly LeaseRecord[],
  skipped?: string,
): Cause | undefined {
  if (skipped) return { reason: 'KindSkipped', message: skipped };
  if (servers.some(({ namespaces }) => isListed(namespaces, metadata))) return undefined;
  return { reason: 'NamespaceNotWatched', message: 'No manager watches this namespace' };
}
