import { compileSelector } from '@tutti/kube';
import { HOSTNAME, type NodeInfo } from '../../cluster/nodes.ts';
import { ensure } from '../collections.ts';
import { type Reach, reaches } from './reach.ts';
import type { Summaries } from './summaries.ts';
import type { WaitingClaim } from './volume-needs.ts';
import type { VolumeInfo, VolumeRequest } from './volume-tallies.ts';

type Offered = VolumeInfo & Required<Pick<VolumeInfo, 'offer'>>;

/** The volumes that no claim has, as they were when it was made. */
export class StaticVolumes {
  /** Local volumes by host name, so that a node is not tried against those of all the others. The rest have none. */
  private readonly byHost = new Map<string | undefined, Offered[]>();

  constructor(private readonly volumes: Summaries<VolumeInfo>) {
    for (const volume of volumes.byKey.values()) {
      if (!isOffered(volume) || volume.claim) continue;
      for (const host of hostsOf(volume.reach) ?? [undefined])
        ensure(this.byHost, host, () => []).push(volume);
    }
  }

  /** The volume that the scheduler would bind: one that is set aside for the claim, or else the smallest that suits. */
  match(
    claim: WaitingClaim,
    node: NodeInfo,
    isTaken: (volume: VolumeInfo) => boolean,
  ): VolumeInfo | undefined {
    const { key, uid, request } = claim;
    const reserved = this.volumes
      .indexed(key)
      .find((each) => (each.claim?.uid ?? uid) === uid && (!isOffered(each) || holds(each, request)));
    if (reserved) return reaches(node, reserved.reach) ? reserved : undefined;

    const selector = request.selector && compileSelector(request.selector);
    let best: Offered | undefined;
    for (const host of new Set([node.labels[HOSTNAME], undefined])) {
      for (const volume of this.byHost.get(host) ?? []) {
        const { bytes, className, accessModes, labels } = volume.offer;
        if (className !== request.className || bytes >= (best?.offer.bytes ?? Infinity)) continue;
        const suits =
          holds(volume, request) &&
          request.accessModes.every((mode) => accessModes.includes(mode)) &&
          (selector?.matches(labels) ?? true);
        if (suits && !isTaken(volume) && reaches(node, volume.reach)) best = volume;
      }
    }
    return best;
  }
}

function isOffered(volume: VolumeInfo): volume is Offered {
  return volume.offer !== undefined;
}

function holds({ offer }: Offered, { bytes, isBlock, attributesClass = '' }: VolumeRequest): boolean {
  return (
    offer.bytes >= bytes && offer.isBlock === isBlock && (offer.attributesClass ?? '') === attributesClass
  );
}

/** Undefined unless each term names its hosts. */
function hostsOf(reach: Reach): string[] | undefined {
  const named = reach?.map(
    ({ matchExpressions }) =>
      matchExpressions?.find(({ key, operator }) => key === HOSTNAME && operator === 'In')?.values,
  );
  return named?.every((hosts) => hosts !== undefined) ? named.flat() : undefined;
}
