import type { Pod } from '@tutti/kube';
import { inject, injectable } from 'tsyringe';
import { ClusterCache } from '../cluster/cache.ts';
import { ClaimFilters } from '../placement/claims/claim-filters.ts';
import { plan } from '../placement/plan.ts';

/** Whether the nodes have room for a gang whose members do not all exist. It needs the room check's caches. */
@injectable()
export class FitCheck {
  constructor(
    @inject(ClusterCache) private readonly cluster: ClusterCache,
    @inject(ClaimFilters) private readonly filters: ClaimFilters,
  ) {}

  readonly fits = (members: readonly Pod[]): boolean => {
    const request = { members, required: members.length, bound: [], minResources: {} };
    return plan(request, this.cluster.view(), this.filters.all).fits;
  };
}
