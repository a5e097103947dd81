import { type Draft, keyOf, type KubeObject, type Pod, type PodSpec } from '@tutti/kube';
import type { ClusterView } from '../src/cluster/view.ts';
import type { ClaimFilter, ClaimLedger } from '../src/placement/claim-filter.ts';
import { ClaimFilters } from '../src/placement/claims/claim-filters.ts';
import {
  DEVICE_CLAIMS,
  DEVICE_CLASSES,
  DEVICE_TEMPLATES,
  SLICES,
} from '../src/placement/claims/device-tallies.ts';
import type { SummaryTally } from '../src/placement/claims/summaries.ts';
import {
  CAPACITY_DRIVERS,
  NODE_DRIVERS,
  STORAGE_CLASSES,
  VOLUME_CLAIMS,
  VOLUMES,
} from '../src/placement/claims/volume-tallies.ts';
import { modelPod } from './model-cluster.ts';

/** The real tallies and filters, fed by hand in place of watches. */
export class ModelClaims {
  readonly volumeClaims = VOLUME_CLAIMS.create();
  readonly volumes = VOLUMES.create();
  readonly storageClasses = STORAGE_CLASSES.create();
  readonly csiNodes = NODE_DRIVERS.create();
  readonly csiDrivers = CAPACITY_DRIVERS.create();
  readonly deviceClaims = DEVICE_CLAIMS.create();
  readonly templates = DEVICE_TEMPLATES.create();
  readonly slices = SLICES.create();
  readonly deviceClasses = DEVICE_CLASSES.create();
  readonly filters = new ClaimFilters(
    this.volumeClaims,
    this.volumes,
    this.storageClasses,
    this.csiNodes,
    this.csiDrivers,
    this.deviceClaims,
    this.templates,
    this.slices,
    this.deviceClasses,
    console,
  );

  constructor(servesDevices = true) {
    for (const tally of [this.deviceClaims, this.templates, this.slices, this.deviceClasses]) {
      tally.setServed(servesDevices);
    }
  }

  /** Await it after the first DeviceClass: the next change is that selectors can be evaluated. */
  nextChange(): Promise<unknown> {
    return new Promise((resolve) => this.filters.subscribe(resolve));
  }
}

/** Its uid is its name. */
export function put<T extends KubeObject, Summary>(
  tally: SummaryTally<T, Summary>,
  draft: NoInfer<Draft<T>>,
  metadata: Partial<KubeObject['metadata']> = {},
): void {
  const { name = '', namespace } = draft.metadata;
  const stored = { uid: name, creationTimestamp: '2026-01-01T00:00:00Z', ...draft.metadata, ...metadata };
  tally.put(keyOf({ namespace, name }), { ...draft, metadata: stored } as T);
}

export function podsWith(count: number, spec: Partial<PodSpec>, prefix = 'pod'): Pod[] {
  return Array.from({ length: count }, (_, index) => modelPod(`${prefix}-${index}`, {}, spec));
}

export function ownedBy(uid: string): Partial<KubeObject['metadata']> {
  return { ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: uid, uid, controller: true }] };
}

/** One ledger, asked as the planner asks it. */
export class Trial {
  readonly ledger: ClaimLedger;
  readonly undos: (() => void)[] = [];

  constructor(
    filter: ClaimFilter,
    private readonly view: ClusterView,
    members?: readonly Pod[],
  ) {
    this.ledger = filter.open(view, members);
  }

  nodesFor(pod: Pod): string[] {
    this.ledger.needsOf(pod);
    const nodes = [...this.view.nodes.values()].filter((node) => !this.ledger.refusal(pod, node));
    return nodes.map(({ name }) => name);
  }

  refusal(pod: Pod, node: string): string | undefined {
    this.ledger.needsOf(pod);
    return this.ledger.refusal(pod, this.view.nodes.get(node)!);
  }

  /** Gives each pod the first node that takes it. */
  place(pods: readonly Pod[]): (string | undefined)[] {
    return pods.map((pod) => {
      const [node] = this.nodesFor(pod);
      if (node) this.undos.push(this.ledger.assume(pod, this.view.nodes.get(node)!));
      return node;
    });
  }

  undo(): void {
    for (const undo of this.undos.splice(0).reverse()) undo();
  }
}
