import type { Pod } from '@tutti/kube';
import { tallyOf } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { claimsOf } from '../placement/claims/pod-claims.ts';
import { volumeNeedsOf } from '../placement/claims/volume-needs.ts';
import {
  CAPACITY_DRIVERS,
  NODE_DRIVERS,
  stableLabelOf,
  STORAGE_CLASSES,
  VOLUME_CLAIMS,
  VOLUMES,
  type VolumeState,
} from '../placement/claims/volume-tallies.ts';
import type { Term } from '../placement/node-constraints.ts';

/** A member's volumes as node affinity, since what stands for it can mount nothing. One term of each list must hold. */
export function volumeTermsOf(member: Pod, state: VolumeState): (readonly Term[])[] {
  const claims = claimsOf(member);
  if (!claims) return [];
  return volumeNeedsOf(member.metadata, claims, state)
    .claims.flatMap((claim) => {
      if (!claim.volume) return [claim.storageClass.allowedTopologies];
      const matchExpressions = Object.entries(claim.volume.zones ?? {}).map(([key, zones]) => ({
        key: stableLabelOf(key),
        operator: 'In',
        values: zones.split('__'),
      }));
      return [claim.volume.reach, matchExpressions.length > 0 ? [{ matchExpressions }] : undefined];
    })
    .flatMap((terms) => (terms?.length ? [terms] : []));
}

/** It needs `CLAIM_WATCHES`. */
@injectable()
export class VolumeTerms implements VolumeState {
  constructor(
    @inject(tallyOf(VOLUME_CLAIMS)) readonly claims: VolumeState['claims'],
    @inject(tallyOf(VOLUMES)) readonly volumes: VolumeState['volumes'],
    @inject(tallyOf(STORAGE_CLASSES)) readonly classes: VolumeState['classes'],
    @inject(tallyOf(NODE_DRIVERS)) readonly nodeDrivers: VolumeState['nodeDrivers'],
    @inject(tallyOf(CAPACITY_DRIVERS)) readonly capacityDrivers: VolumeState['capacityDrivers'],
  ) {}

  of(member: Pod): (readonly Term[])[] {
    return volumeTermsOf(member, this);
  }
}
