import { type Job, Jobs, type Pod, Pods } from '@tutti/kube';
import { type Cache, cacheOf, Problem } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { APIS, CURRENT, groupId, LEGACY, type PodGroupApi } from '../apis.ts';
import { jobsIn } from '../jobs.ts';
import { type PodGroup, readGroupSpec } from '../kinds.ts';
import { membersIn } from '../members.ts';
import type { Candidate } from '../queue/verdict.ts';
import { candidatesOf } from './candidate.ts';
import type { GroupState } from './gang.ts';
import { presentState } from './states.ts';

/** Reads the state of admission from the caches. */
@injectable()
export class Gangs {
  constructor(
    @inject(cacheOf(CURRENT.kind)) private readonly current: Cache<PodGroup>,
    @inject(cacheOf(LEGACY.kind)) private readonly legacy: Cache<PodGroup>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(cacheOf(Jobs)) private readonly jobs: Cache<Job>,
  ) {}

  /** `pods` spares the look-up to a caller that has made it. */
  stateOf(
    api: PodGroupApi,
    group: PodGroup,
    pods: readonly Pod[] = membersIn(this.pods, api, group.metadata),
  ): GroupState {
    return presentState({
      id: groupId(api, group.metadata),
      group,
      // Users can write the status of a kind that has no subresource for it, and could name any pod as a victim.
      record: { ...group.status?.admission, ...(!api.kind.statusSubresource && { victims: undefined }) },
      pods,
      jobs: this.jobs,
      groupJobs: jobsIn(this.jobs, api, group.metadata),
    });
  }

  /** Of every group of both APIs. It looks at every member. */
  candidates(): Candidate[] {
    const now = Date.now();
    return APIS.flatMap((api) =>
      (api === CURRENT ? this.current : this.legacy)
        .list()
        .filter((group) => !(readGroupSpec(group) instanceof Problem))
        .flatMap((group) => candidatesOf(this.stateOf(api, group), now)),
    );
  }
}
