// Does for a plan what the scheduler's VolumeBinding, VolumeZone, VolumeRestrictions and NodeVolumeLimits do for a pod.
import { keyOf, type Labels, type Pod } from '@tutti/kube';
import type { NodeInfo } from '../../cluster/nodes.ts';
import type { ClusterView } from '../../cluster/view.ts';
import type { ClaimLedger, ClaimNeeds } from '../claim-filter.ts';
import { AttachLimits } from './attach-limits.ts';
import { claimsOf } from './pod-claims.ts';
import { domainOf, reaches } from './reach.ts';
import { StaticVolumes } from './static-volumes.ts';
import { addItem, setEntry, type Undo, undoAll } from './undo.ts';
import {
  hasInlineDisk,
  type VolumeNeed,
  type VolumeNeeds,
  volumeNeedsOf,
  type WaitingClaim,
} from './volume-needs.ts';
import { type Attachment, type VolumeInfo, type VolumeState, ZONE_LABELS } from './volume-tallies.ts';

/** A claim's volume: one that exists, or one that will be provisioned and has no name yet. */
type Binding = Pick<VolumeInfo, 'reach' | 'zones' | 'attachment'> & { name?: string };

export class VolumeLedger implements ClaimLedger {
  private readonly needs = new Map<string, VolumeNeeds>();
  /** By the key of a waiting claim: what its first pod has given it. */
  private readonly bindings = new Map<string, Binding>();
  private readonly takenVolumes = new Set<string | undefined>();
  /** The keys of the ReadWriteOncePod claims that a pod has. */
  private readonly inUse = new Set<string>();
  /** By the key of a waiting claim: the pods that `needsOf` was asked about. */
  private readonly users = new Map<string, Set<string>>();
  private readonly limits: AttachLimits;
  private staticVolumes?: StaticVolumes;
  private hasCountedOccupants = false;

  constructor(
    private readonly cluster: ClusterView,
    private readonly state: VolumeState,
  ) {
    this.limits = new AttachLimits(cluster, state);
  }

  needsOf(pod: Pod): ClaimNeeds | undefined {
    const { claims, blocked } = this.resolve(pod);
    const inline = hasInlineDisk(pod) ? ['disks that a pod names without a claim'] : [];
    if (claims.length + inline.length === 0 && !blocked) return undefined;
    const waiting = claims.filter((claim) => !claim.volume);
    for (const { key } of waiting)
      this.users.set(key, (this.users.get(key) ?? new Set<string>()).add(pod.metadata.uid));
    return {
      id: JSON.stringify([blocked, inline, claims.map(identityOf)]),
      blocked,
      shared: waiting.some(({ name }) => name !== undefined),
      unjudged: [...inline, ...waiting.flatMap((claim) => this.unjudgedOf(claim))],
    };
  }

  refusal(pod: Pod, node: NodeInfo): string | undefined {
    const { claims, blocked } = this.resolve(pod);
    if (blocked) return blocked;
    const held = claims.find(({ key }) => this.inUse.has(key));
    if (held) return `another pod has ${describe(held)}, which is ReadWriteOncePod`;
    const bindings = this.bind(claims, node);
    if (typeof bindings === 'string') return bindings;
    const driver = this.limits.exceededBy(node.name, attachmentsOf(bindings));
    return driver && `too many volumes of ${driver} on a node`;
  }

  assume(pod: Pod, node: NodeInfo): Undo {
    return this.take(this.resolve(pod).claims, node);
  }

  private resolve(pod: Pod): VolumeNeeds {
    const known = this.needs.get(pod.metadata.uid);
    if (known) return known;
    const claims = claimsOf(pod);
    if (!claims?.volumes.length) return { claims: [] };
    this.countOccupants();
    const needs = volumeNeedsOf(pod.metadata, claims, this.state);
    this.needs.set(pod.metadata.uid, needs);
    return needs;
  }

  /** A nomination binds no claim, and the cache may show a pod on its node before it shows its claims bound. */
  private countOccupants(): void {
    if (this.hasCountedOccupants) return;
    this.hasCountedOccupants = true;
    for (const node of this.cluster.nodes.values()) {
      for (const occupant of this.cluster.occupantsOf(node.name)) {
        const { namespace, claims } = occupant;
        const matters = claims?.volumes.some((name) => {
          const claim = this.state.claims.byKey.get(keyOf({ namespace, name }));
          return claim ? claim.isExclusive || claim.request : claims.ephemeral;
        });
        if (claims && matters) this.take(volumeNeedsOf(occupant, claims, this.state).claims, node);
      }
    }
  }

  private take(claims: readonly VolumeNeed[], node: NodeInfo): Undo {
    const undos = claims.filter(({ isExclusive }) => isExclusive).map(({ key }) => addItem(this.inUse, key));
    const bindings = this.bind(claims, node);
    if (typeof bindings === 'string') return undoAll(undos);
    for (const [{ key, volume }, binding] of bindings) {
      if (volume || this.bindings.has(key)) continue;
      undos.push(setEntry(this.bindings, key, binding), addItem(this.takenVolumes, binding.name));
    }
    return undoAll([...undos, this.limits.attach(node.name, attachmentsOf(bindings))]);
  }

  /** The volume that each claim would have on the node, or why one would have none. It changes nothing. */
  private bind(claims: readonly VolumeNeed[], node: NodeInfo): Map<VolumeNeed, Binding> | string {
    const chosen = new Map<VolumeNeed, Binding>();
    const isTaken = ({ name }: VolumeInfo): boolean =>
      this.takenVolumes.has(name) ||
      // The cache may show a claim bound before it shows its volume so.
      this.state.claims.indexed(name).length > 0 ||
      [...chosen.values()].some((each) => each.name === name);
    for (const claim of claims) {
      const settled = claim.volume ?? this.bindings.get(claim.key);
      if (settled && !(reaches(node, settled.reach) && isInZone(node, settled.zones))) {
        return `out of reach of ${describe(claim)}`;
      }
      const binding = claim.volume ? claim.volume : (settled ?? this.firstBinding(claim, node, isTaken));
      if (typeof binding === 'string') return binding;
      chosen.set(claim, binding);
    }
    return chosen;
  }

  private firstBinding(
    claim: WaitingClaim,
    node: NodeInfo,
    isTaken: (volume: VolumeInfo) => boolean,
  ): Binding | string {
    const { key, selectedNode, storageClass } = claim;
    const { name, driver, allowedTopologies } = storageClass;
    if (selectedNode !== undefined && selectedNode !== node.name) {
      return `the volume of ${describe(claim)} is being provisioned for another node`;
    }
    this.staticVolumes ??= new StaticVolumes(this.state.volumes);
    const match = selectedNode === undefined && this.staticVolumes.match(claim, node, isTaken);
    if (match) return match;
    if (driver === undefined) return `no free volume of StorageClass ${name}`;
    if (!reaches(node, allowedTopologies)) return `outside the allowedTopologies of StorageClass ${name}`;
    // The new volume will be within reach of the nodes that its driver cannot tell from this one.
    const keys =
      this.state.nodeDrivers.byKey.get(node.name)?.get(driver)?.topologyKeys ??
      (allowedTopologies ?? []).flatMap(({ matchExpressions = [] }) =>
        matchExpressions.map((each) => each.key),
      );
    return { reach: domainOf(node, keys), attachment: { driver, handle: key } };
  }

  private unjudgedOf({ key, storageClass: { name, driver } }: WaitingClaim): string[] {
    if (driver === undefined) return [];
    const { capacityDrivers, nodeDrivers } = this.state;
    const notes = capacityDrivers.byKey.has(driver) ? [`the storage capacity of StorageClass ${name}`] : [];
    const isShared = (this.users.get(key)?.size ?? 0) > 1;
    if (isShared && ![...nodeDrivers.byKey.values()].some((drivers) => drivers.has(driver))) {
      notes.push(`which nodes a new volume of StorageClass ${name} reaches`);
    }
    return notes;
  }
}

/** Pods that each have an ephemeral volume of the same kind can take each other's place. */
function identityOf(claim: VolumeNeed): unknown {
  return claim.name !== undefined || claim.volume ? claim.key : [claim.request, claim.selectedNode];
}

function describe({ name }: VolumeNeed): string {
  return name === undefined ? 'an ephemeral volume' : `PersistentVolumeClaim ${name}`;
}

function attachmentsOf(bindings: ReadonlyMap<VolumeNeed, Binding>): Attachment[] {
  return [...bindings.values()].flatMap(({ attachment }) => attachment ?? []);
}

/** A node with no zone or region is in all of them. A volume in several has their names joined by `__`. */
function isInZone({ labels }: NodeInfo, zones: Labels | undefined): boolean {
  if (!zones || !ZONE_LABELS.some((key) => key in labels)) return true;
  return Object.entries(zones).every(([key, names]) => {
    const value = labels[key] ?? labels[key.replace('failure-domain.beta', 'topology')];
    return value !== undefined && names.split('__').includes(value);
  });
}
