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
import {
  type Attachment,
  stableLabelOf,
  type VolumeInfo,
  type VolumeRequest,
  type VolumeState,
  ZONE_LABELS,
} from './volume-tallies.ts';

/** A claim's volume: one that exists, or one that will be provisioned and has no name yet. */
type Binding = Pick<VolumeInfo, 'reach' | 'zones' | 'attachment'> & { name?: string };

export class VolumeLedger implements ClaimLedger {
  private readonly needs = new Map<string, VolumeNeeds>();
  /** By the key of a waiting claim: what its first pod has given it. */
  private readonly bindings = new Map<string, Binding>();
  private readonly takenVolumes = new Set<string | undefined>();
  /** The keys of the ReadWriteOncePod claims that a pod has. */
  private readonly inUse = new Set<string>();
  /** By the key of a member's claim: how many members and occupants have it. */
  private readonly users = new Map<string, number>();
  private readonly limits: AttachLimits;
  private staticVolumes?: StaticVolumes;
  private hasCounted = false;

  constructor(
    private readonly cluster: ClusterView,
    private readonly state: VolumeState,
    private readonly members: readonly Pod[],
  ) {
    this.limits = new AttachLimits(cluster, state);
  }

  needsOf(pod: Pod): ClaimNeeds | undefined {
    const { claims, blocked } = this.resolve(pod);
    const inline = hasInlineDisk(pod) ? ['disks that a pod names without a claim'] : [];
    if (claims.length + inline.length === 0 && !blocked) return undefined;
    const waiting = claims.filter((claim) => !claim.volume);
    return {
      id: JSON.stringify([blocked, inline, claims.map((claim) => this.identityOf(claim))]),
      blocked,
      shared: waiting.some((claim) => this.isShared(claim)),
      unjudged: [...inline, ...waiting.flatMap((claim) => this.unjudgedOf(claim))],
    };
  }

  refusal(pod: Pod, node: NodeInfo): string | undefined {
    const { claims, blocked } = this.resolve(pod);
    if (blocked) return blocked;
    const held = claims.find(({ key, isExclusive }) => isExclusive && this.inUse.has(key));
    if (held) return `another pod has ${describe(held)}, which is ReadWriteOncePod`;
    // Most nodes are refused here, so it comes before anything is allocated.
    const far = claims.find(({ key, volume }) => !isWithinReach(node, volume ?? this.bindings.get(key)));
    if (far) return `out of reach of ${describe(far)}`;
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
    this.countUsers();
    const needs = volumeNeedsOf(pod.metadata, claims, this.state);
    this.needs.set(pod.metadata.uid, needs);
    return needs;
  }

  private isShared({ key, name }: VolumeNeed): boolean {
    return name !== undefined && this.users.get(key) !== 1;
  }

  /** Members that each have a claim of their own, as a StatefulSet's do, can take each other's place if those are alike. */
  private identityOf(claim: VolumeNeed): unknown {
    if (this.isShared(claim)) return claim.key;
    if (claim.volume) return [claim.volume.reach, claim.volume.zones, claim.volume.attachment?.driver];
    const hasVolumeSetAside = this.state.volumes.indexed(claim.key).length > 0;
    return hasVolumeSetAside ? claim.key : [claim.request, claim.selectedNode];
  }

  /** A nomination binds no claim, and the cache may show a pod on its node before it shows its claims bound. */
  private countUsers(): void {
    if (this.hasCounted) return;
    this.hasCounted = true;
    for (const pod of this.members) {
      for (const name of new Set(claimsOf(pod)?.volumes)) {
        const key = keyOf({ namespace: pod.metadata.namespace, name });
        this.users.set(key, (this.users.get(key) ?? 0) + 1);
      }
    }
    for (const node of this.cluster.nodes.values()) {
      for (const occupant of this.cluster.occupantsOf(node.name)) {
        const { namespace, claims } = occupant;
        if (!claims) continue;
        let matters = false;
        for (const name of claims.volumes) {
          const key = keyOf({ namespace, name });
          const [claim, users] = [this.state.claims.byKey.get(key), this.users.get(key)];
          if (users) this.users.set(key, users + 1);
          if (claim ? claim.isExclusive || claim.request : claims.ephemeral) matters = true;
        }
        if (matters) this.take(volumeNeedsOf(occupant, claims, this.state).claims, node);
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
      const binding = claim.volume
        ? claim.volume
        : (this.bindings.get(claim.key) ?? this.firstBinding(claim, node, isTaken));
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
    const { key, request, selectedNode, storageClass } = claim;
    const { name, driver, allowedTopologies } = storageClass;
    if (selectedNode !== undefined && selectedNode !== node.name) {
      return `the volume of ${describe(claim)} is being provisioned for another node`;
    }
    this.staticVolumes ??= new StaticVolumes(this.state.volumes);
    const match = selectedNode === undefined && this.staticVolumes.match(claim, node, isTaken);
    if (match) return match;
    if (driver === undefined) return `no free volume of StorageClass ${name}`;
    if (!reaches(node, allowedTopologies)) return `outside the allowedTopologies of StorageClass ${name}`;
    // A new disk will be within reach of the nodes that its driver cannot tell from this one.
    const drivers = isFileShare(request) ? undefined : this.state.nodeDrivers.byKey.get(node.name);
    const keys =
      drivers?.get(driver)?.topologyKeys ??
      (allowedTopologies ?? []).flatMap(({ matchExpressions = [] }) =>
        matchExpressions.map((each) => each.key),
      );
    return { reach: domainOf(node, keys), attachment: { driver, handle: key } };
  }

  private unjudgedOf(claim: WaitingClaim): string[] {
    const { name, driver } = claim.storageClass;
    if (driver === undefined) return [];
    const { capacityDrivers, nodeDrivers } = this.state;
    const notes = capacityDrivers.byKey.has(driver) ? [`the storage capacity of StorageClass ${name}`] : [];
    if (!this.isShared(claim)) return notes;
    const keys = [...nodeDrivers.byKey.values()].find((each) => each.has(driver))?.get(driver)?.topologyKeys;
    const isKnown = keys && (keys.length === 0 || !isFileShare(claim.request));
    return isKnown ? notes : [...notes, `which nodes a new volume of StorageClass ${name} reaches`];
  }
}

/** The drivers of EFS and Longhorn report zones or hosts, and yet their shares are as a rule within reach of all. */
function isFileShare({ accessModes, isBlock }: VolumeRequest): boolean {
  return accessModes.includes('ReadWriteMany') && !isBlock;
}

function describe({ name }: VolumeNeed): string {
  return name === undefined ? 'an ephemeral volume' : `PersistentVolumeClaim ${name}`;
}

function attachmentsOf(bindings: ReadonlyMap<VolumeNeed, Binding>): Attachment[] {
  return [...bindings.values()].flatMap(({ attachment }) => attachment ?? []);
}

function isWithinReach(node: NodeInfo, binding: Binding | undefined): boolean {
  return !binding || (reaches(node, binding.reach) && isInZone(node, binding.zones));
}

/** A node with no zone or region is in all of them. A volume in several has their names joined by `__`. */
function isInZone({ labels }: NodeInfo, zones: Labels | undefined): boolean {
  if (!zones || !ZONE_LABELS.some((key) => key in labels)) return true;
  return Object.entries(zones).every(([key, names]) => {
    const value = labels[key] ?? labels[stableLabelOf(key)];
    return value !== undefined && names.split('__').includes(value);
  });
}
