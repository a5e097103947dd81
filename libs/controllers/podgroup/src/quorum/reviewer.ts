import { ResourceQuotas } from '@tutti/kube';
import { type Cause, type Permission, type Watch, watches } from '@tutti/runtime';
import { injectable } from 'tsyringe';
import type { Finding, QuorumReview } from '../admission/hooks.ts';
import type { PodGroupApi } from '../apis.ts';

export const QUORUM_PERMISSIONS: Permission[] = [];

export function quorumWatches(_api: PodGroupApi): Watch[] {
  return [watches(ResourceQuotas)];
}

@injectable()
export class QuorumReviewer implements QuorumReview {
  readonly review: QuorumReview['review'] = (): Promise<Finding<Cause>> => Promise.resolve({});
}
