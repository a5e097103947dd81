import {
  type Cache,
  cacheOf,
  OPTIONS,
  type RuntimeOptions,
  tallies,
  tallyOf,
  type Watch,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { gangOf, gangsOf, isInHand } from '../admission/gang.ts';
import { Gangs } from '../admission/gangs.ts';
import { APIS, CURRENT, groupId, LEGACY } from '../apis.ts';
import { ClusterCache } from '../cluster/cache.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import type { PodGroup } from '../kinds.ts';
import { ClaimFilters } from '../placement/claims/claim-filters.ts';
import { plan } from '../placement/plan.ts';
import type { Candidate } from '../queue/verdict.ts';
import { BUDGETS, type BudgetTally } from './budgets.ts';
import { OccupantPriorities } from './occupant-priorities.ts';
import { planPreemption } from './plan-preemption.ts';
import type { NoPreemption, PreemptionPlan } from './result.ts';
import { type LiveGang, targetsAmong } from './targets-among.ts';

/** What a reconciler must watch for `Preemption` to be injected. */
export const PREEMPTION_WATCHES: readonly Watch[] = [tallies(BUDGETS)];

/** Chooses a gang's victims from what the caches show. It writes nothing. */
@injectable()
export class Preemption {
  private readonly priorities: OccupantPriorities;

  constructor(
    @inject(Gangs) private readonly gangs: Gangs,
    @inject(cacheOf(CURRENT.kind)) private readonly groups: Cache<PodGroup>,
    @inject(cacheOf(LEGACY.kind)) private readonly legacyGroups: Cache<PodGroup>,
    @inject(tallyOf(BUDGETS)) private readonly budgets: BudgetTally,
    @inject(ClaimFilters) private readonly filters: ClaimFilters,
    @inject(OPTIONS) private readonly options: Pick<RuntimeOptions, 'namespaces'>,
    @inject(ClusterCache) cluster: ClusterCache,
  ) {
    this.priorities = new OccupantPriorities(cluster);
  }

  /** For a gang that does not fit as things are. */
  plan(candidate: Candidate, view: ClusterView): PreemptionPlan | NoPreemption {
    return planPreemption(candidate, view, {
      place: (request, cluster) => plan(request, cluster, this.filters.all),
      lowestPriority: this.priorities.lowest,
      mayEvictIn: (namespace) => this.manages(namespace),
      targetsAmong: (occupants) =>
        targetsAmong(occupants, {
          budgetsOf: (occupant) => this.budgets.of(occupant),
          gangsBeside: (occupant) => this.gangsBeside(occupant),
        }),
    });
  }

  /** As in `TargetLookups`. */
  gangsBeside({ namespace, labels, group: id }: Occupant): LiveGang[] | undefined {
    if (!this.manages(namespace)) return undefined;
    return APIS.flatMap((api) => {
      const key = { namespace, name: labels[api.label] ?? '' };
      const group = (api === LEGACY ? this.legacyGroups : this.groups).get(key);
      if (!group || groupId(api, key) !== id) return [];
      const state = this.gangs.stateOf(api, group);
      const { record } = state;
      const { started, unstarted } = gangsOf(state);
      return [...started, ...unstarted, ...(isInHand(record) ? [gangOf(state, record.workloads ?? [])] : [])];
    });
  }

  private manages(namespace: string): boolean {
    const { namespaces } = this.options;
    return namespaces.length === 0 || namespaces.includes(namespace);
  }
}
