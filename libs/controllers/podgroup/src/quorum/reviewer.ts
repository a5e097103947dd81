import {
  Deployments,
  Events,
  isConflict,
  isNotFound,
  type Job,
  Jobs,
  KubeError,
  type Pod,
  Pods,
  ReplicaSets,
  type ResourceQuota,
  ResourceQuotas,
  StatefulSets,
} from '@tutti/kube';
import {
  allow,
  byNamespace,
  type Cache,
  cacheOf,
  type Cause,
  EventRecorder,
  findCondition,
  type Permission,
  problemOf,
  type ReconcileContext,
  soonest,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Gang, GroupState } from '../admission/gang.ts';
import { isGated } from '../admission/gate.ts';
import { MORE_TO_COME_MS } from '../admission/late-members.ts';
import { ADMITTED } from '../admission/step.ts';
import { groupId, type PodGroupApi } from '../apis.ts';
import type { Finding } from '../finding.ts';
import { trimJob } from '../jobs.ts';
import type { PodGroup } from '../kinds.ts';
import { ensure } from '../placement/collections.ts';
import { trimMember } from '../trim.ts';
import type { Entrant } from './contender.ts';
import { GiveBack } from './give-back.ts';
import { isMarked, resumerOf } from './job-yield.ts';
import { Nudger } from './nudger.ts';
import { type Observation, Observer } from './observer.ts';
import { obstacleOf, OBSTACLES, stuckRolloutOf, TOO_FEW_REPLICAS } from './obstacles.ts';
import { givenBackLabel, giverOf } from './pod-yield.ts';
import { QUOTA_TOO_SMALL, quotaCauseOf, WAITING_FOR_QUOTA, yieldingCause } from './quota-causes.ts';
import { POLL_MS, Turns } from './turns.ts';

const RETRY_MS = 5_000;
const REASONS = [...OBSTACLES, QUOTA_TOO_SMALL, WAITING_FOR_QUOTA];

export const QUORUM_PERMISSIONS: Permission[] = [
  allow(Jobs, ['patch']),
  ...[Deployments, ReplicaSets, StatefulSets, Events].map((kind) => allow(kind, ['list'])),
  ...[ReplicaSets, StatefulSets].map((kind) => allow(kind, ['patch'], { subresource: 'status' })),
];

export function quorumWatches(api: PodGroupApi): Watch[] {
  const waits = (group: PodGroup): boolean =>
    [WAITING_FOR_QUOTA, QUOTA_TOO_SMALL, 'WaitingForMembers'].includes(storedCauseOf(group)?.reason ?? '');
  return [
    watches(ResourceQuotas, {
      mapToRequests: ({ metadata }, lookups) =>
        lookups
          .cache<PodGroup>(api.kind)
          .lookup(byNamespace, metadata.namespace ?? '')
          .filter(waits)
          .map((group) => group.metadata),
    }),
    // These two wake a group that has gone, too: what it left must still be resumed or deleted.
    watches(Jobs, {
      keep: isMarked,
      trim: trimJob,
      mapToRequests: (job) => [resumerOf(api, job) ?? []].flat(),
    }),
    watches(Pods, {
      selector: { matchExpressions: [{ key: givenBackLabel(api), operator: 'Exists' }] },
      trim: trimMember,
      mapToRequests: (pod) => [giverOf(api, pod) ?? []].flat(),
    }),
  ];
}

interface GroupMembers {
  api: PodGroupApi;
  /** Absent when the group does not exist, or its spec cannot be used. */
  state?: GroupState;
  /** The gang that is next to start, while it has gated members and is short of its quorum. */
  short?: Gang;
  /** Whether the nodes have room for these pods. Absent without the room check. */
  fits?(this: void, pods: readonly Pod[]): boolean;
}

/**
 * Finds out why members do not come, and settles a contest for a ResourceQuota. Both APIs must share one instance,
 * since their gangs share quotas. Each group acts only on its own pods and Jobs.
 */
@injectable()
export class QuorumReviewer {
  private readonly observer: Observer;
  private readonly giveBack: GiveBack;
  private readonly namespaces = new Map<string, Turns>();
  private readonly nudger = new Nudger();

  constructor(
    @inject(cacheOf(Jobs)) jobs: Cache<Job>,
    @inject(cacheOf(Pods)) pods: Cache<Pod>,
    @inject(cacheOf(ResourceQuotas)) private readonly quotas: Cache<ResourceQuota>,
    @inject(EventRecorder) events: EventRecorder,
  ) {
    this.observer = new Observer(jobs);
    this.giveBack = new GiveBack(jobs, pods, events);
  }

  /** Call it in every reconcile. A failure here must not keep the group from being admitted, or its status from being written. */
  async review(context: ReconcileContext, members: GroupMembers): Promise<Finding<Cause>> {
    try {
      return await this.reviewOrThrow(context, members);
    } catch (error) {
      if (!(error instanceof KubeError)) throw error;
      const isStale = isConflict(error) || isNotFound(error);
      if (!isStale) context.log.warn({ err: error }, 'Cannot review the quorum');
      const says = problemOf(error, 'help the gang to its quorum') ?? lastCauseOf(members.state?.group);
      return { says, requeueAfterMs: isStale ? POLL_MS / 4 : RETRY_MS };
    }
  }

  private async reviewOrThrow(context: ReconcileContext, members: GroupMembers): Promise<Finding<Cause>> {
    const { api, state } = members;
    const group = state?.group;
    const { namespace = '' } = context.key;
    const id = groupId(api, context.key);
    // This comes first, so that no failure below can leave a Job suspended or a pod detached.
    const left = await this.giveBack.finish(context, api, this.winnerAfterRestore(context, api));
    const hasQuota = this.quotasIn(namespace).length > 0;
    const hasCause = lastCauseOf(group) !== undefined;
    if (!state) this.observer.forget(id);
    const seen = state && (await this.observer.observe(context, api, state, { hasQuota, hasCause }));
    const gangs = group && seen ? entrantsOf(group, seen, members) : [];

    const turns = this.turnsIn(namespace);
    turns.enter(id, gangs, () => context.wake());
    const mayContend = hasQuota && gangs.some(({ missing, live }) => missing > 0 || live.every(isGated));
    const contestMs =
      mayContend || turns.awaits(id) ? turns.advance(this.quotasIn(namespace), Date.now(), id) : undefined;
    if (turns.isEmpty) this.namespaces.delete(namespace);

    const orders = gangs.flatMap((gang) => {
      const order = turns.orderFor(gang.id);
      return order ? [{ gang, order }] : [];
    });
    for (const { gang, order } of orders) await this.giveBack.obey(context, api, gang, order);
    const yielding = left.yielding ?? orders[0]?.order;
    const says = yielding ? yieldingCause(yielding) : group && this.causeOf(group, gangs, members, turns);
    const nudgeMs =
      group && (await this.nudger.nudge(context.client, group, gangs, turns, this.quotasIn(namespace)));
    const isInTurn = yielding !== undefined || gangs.some((gang) => gang.id === turns.winner);
    return {
      says,
      requeueAfterMs: soonest([
        seen?.requeueAfterMs,
        contestMs,
        left.requeueAfterMs,
        nudgeMs,
        isInTurn ? POLL_MS : undefined,
      ]),
    };
  }

  private winnerAfterRestore(context: ReconcileContext, api: PodGroupApi): string | undefined {
    const turns = this.turnsIn(context.key.namespace ?? '');
    this.giveBack.restore(context, api, turns);
    turns.endIfOver(Date.now());
    return turns.winner;
  }

  private turnsIn(namespace: string): Turns {
    return ensure(this.namespaces, namespace, () => new Turns());
  }

  private quotasIn(namespace: string): ResourceQuota[] {
    return this.quotas.lookup(byNamespace, namespace);
  }

  private causeOf(
    group: PodGroup,
    gangs: readonly Entrant[],
    { short }: GroupMembers,
    turns: Turns,
  ): Cause | undefined {
    const last = lastCauseOf(group);
    // The condition speaks of the gang that is next to start.
    const next = gangs.find(({ live }) => short?.live.some((pod) => live.includes(pod)));
    const whole = gangs.find(({ missing, live }) => missing === 0 && live.every(isGated));
    if (!next && whole) return whole.isSettled ? stuckRolloutOf(whole) : undefined;
    for (const gang of next ? [next] : gangs.filter(lacksPods)) {
      // Saying nothing while pods come and go would make the condition flap.
      if (!gang.isSettled) return last;
      const cause = obstacleOf(gang) ?? this.quotaCauseOf(gang, turns, last);
      const isEarly = Date.now() < gang.since + MORE_TO_COME_MS && last?.reason !== TOO_FEW_REPLICAS;
      if (cause && !(cause.reason === TOO_FEW_REPLICAS && isEarly)) return cause;
    }
    return undefined;
  }

  private quotaCauseOf({ id, namespace }: Entrant, turns: Turns, last?: Cause): Cause | undefined {
    const quotas = this.quotasIn(namespace);
    const contenders = quotas.length > 0 ? turns.contenders(quotas) : [];
    const own = contenders.find((each) => each.id === id);
    if (!own) return undefined;
    // What is free may be meant for another, and then it still waits.
    const stillWaits =
      last?.reason === WAITING_FOR_QUOTA && own.standing === 'contends' && !turns.isServed(id);
    return quotaCauseOf(own, contenders, quotas) ?? (stillWaits ? last : undefined);
  }
}

function entrantsOf(
  group: PodGroup,
  { gangs, since, isSettled }: Observation,
  { fits }: GroupMembers,
): Entrant[] {
  const reason = storedCauseOf(group)?.reason;
  const createdAt = Date.parse(group.metadata.creationTimestamp);
  return gangs.map((gang) => {
    // Without a pod there is no telling, since a policy may add the gate.
    const usesGate =
      gang.live.length === 0 || gang.live.some(isGated) || group.status?.admission !== undefined;
    return { ...gang, since, isSettled, createdAt, usesGate, reason, fits };
  });
}

/** Of a gang that runs, only Jobs tell for sure that more pods are due. */
function lacksPods({ missing, usesGate, live, workloads }: Entrant): boolean {
  const isOfJobs = workloads.length > 0 && workloads.every(({ kind }) => kind === 'Job');
  return missing > 0 && usesGate && (live.length === 0 || isOfJobs);
}

function storedCauseOf(group: PodGroup | undefined): Cause | undefined {
  const { reason, message = '' } = findCondition(group?.status?.conditions, ADMITTED) ?? {};
  return reason === undefined ? undefined : { reason, message };
}

function lastCauseOf(group: PodGroup | undefined): Cause | undefined {
  const stored = storedCauseOf(group);
  return stored && REASONS.includes(stored.reason) ? stored : undefined;
}
