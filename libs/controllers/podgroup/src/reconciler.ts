import { isDeepStrictEqual } from 'node:util';
import { type Job, Jobs, type Pod, Pods } from '@tutti/kube';
import {
  asReconciler,
  blockedBy,
  type Cache,
  cacheOf,
  type ConditionUpdate,
  EventRecorder,
  type ObjectReconciler,
  type Outcome,
  Problem,
  type ReconcileContext,
  type ReconcilerDescriptor,
  type Result,
  soonest,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable, type InjectionToken } from 'tsyringe';
import { isGated } from './admission/gate.ts';
import type { Admission, Admitter } from './admission/admitter.ts';
import { ADMITTED, isHolding, NOT_GATED } from './admission/step.ts';
import type { PodGroupApi } from './apis.ts';
import { EndRecord, lastStatusOf } from './end-record.ts';
import { groupKeyOfJob, jobsIn, trimJob } from './jobs.ts';
import { quorumOf } from './phase.ts';
import { progressOf } from './progress.ts';
import { assess } from './status.ts';
import { trimMember } from './trim.ts';
import { type GroupSpec, type PodGroup, readGroupSpec } from './kinds.ts';
import { affectsStatus, groupKeyOf, memberOf, membersIn } from './members.ts';
import { WaitMetrics } from './metrics.ts';
import { isPreempted } from './preemption/mark.ts';

/** The reconciler of one API group, with its watches on pods and Jobs. */
export function reconcilerFor(
  api: PodGroupApi,
  admitter: InjectionToken<Admitter>,
  more: readonly Watch[] = [],
): ReconcilerDescriptor {
  @injectable()
  class PodGroupReconciler implements ObjectReconciler<PodGroup, GroupSpec> {
    readonly readSpec = readGroupSpec;

    constructor(
      @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
      @inject(cacheOf(Jobs)) private readonly jobs: Cache<Job>,
      @inject(admitter) private readonly admitter: Admitter,
      @inject(EventRecorder) private readonly events: EventRecorder,
      @inject(WaitMetrics) private readonly waits: WaitMetrics,
      @inject(EndRecord) private readonly endRecord: EndRecord,
    ) {}

    async reconcile(context: ReconcileContext, group: PodGroup): Promise<Outcome<PodGroup>> {
      const pods = membersIn(this.pods, api, context.key);
      const members = pods.flatMap((pod) => memberOf(api, pod) ?? []);
      const { fields, ready, requeueAfterMs } = assess(
        api,
        { ...group, status: lastStatusOf(group) },
        members,
        new Date(),
        progressOf(quorumOf(group), jobsIn(this.jobs, api, context.key), pods),
      );
      const outcomeOf = ({
        record,
        condition,
        stuck,
        problem,
        ...admission
      }: Admission): Outcome<PodGroup> => ({
        status: { ...fields, admission: record },
        conditions: problem
          ? conditionsOf(ready, blockedBy(problem, ADMITTED))
          : conditionsOf(ready, condition, stuck),
        problem,
        requeueAfterMs: soonest([requeueAfterMs, admission.requeueAfterMs]),
      });

      const admission = await this.admitter.admit(context, group, pods);
      return {
        ...outcomeOf(admission),
        afterStatus: async (stored) => {
          this.waits.observe(api, group, stored);
          this.announce(group, stored, ready);
          const result = await admission.proceed?.();
          await this.endRecord.write(context, api.kind, stored);
          return result && outcomeOf(result);
        },
      };
    }

    /** While somebody's finalizer holds the group, its members still run or wait. */
    finalize(context: ReconcileContext, group: PodGroup): Promise<Outcome<PodGroup>> {
      const spec = readGroupSpec(group);
      if (spec instanceof Problem) throw spec;
      return this.reconcile(context, group);
    }

    async blocked(context: ReconcileContext, _group: PodGroup, problem: Problem): Promise<Outcome<PodGroup>> {
      const pods = membersIn(this.pods, api, context.key);
      return { problem, requeueAfterMs: await this.admitter.abandon(context, pods, true) };
    }

    async absent(context: ReconcileContext): Promise<Result> {
      const pods = membersIn(this.pods, api, context.key);
      return { requeueAfterMs: await this.admitter.abandon(context, pods, false) };
    }

    private announce(before: PodGroup, after: PodGroup, ready: ConditionUpdate): void {
      const phase = after.status?.phase;
      // Failed has had its Warning, through the condition.
      if (phase && phase !== before.status?.phase && phase !== 'Failed')
        this.events.normal(after, phase, ready.message);
      const { state, time, members = {} } = after.status?.admission ?? {};
      const earlier = before.status?.admission;
      // A record of release 0.1.0 has a time and no state.
      if (state === 'Placing' && (time !== earlier?.time || (earlier?.state ?? state) !== state))
        this.events.normal(after, ADMITTED, `Releasing ${Object.keys(members).length} members`);
    }
  }

  return {
    name: api.name,
    for: api.kind,
    reconciler: asReconciler<PodGroup, GroupSpec>(api.kind, PodGroupReconciler),
    watches: [
      watches(Pods, {
        selector: { matchExpressions: [{ key: api.label, operator: 'Exists' }] },
        trim: trimMember,
        predicate: (previous, current) =>
          affectsStatus(api, previous, current) || affectsAdmission(previous, current),
        mapToRequests: (pod, lookups) => {
          const key = groupKeyOf(api, pod);
          return key && (isGated(pod) || lookups.cache(api.kind).get(key)) ? [key] : [];
        },
      }),
      watches(Jobs, {
        trim: trimJob,
        mapToRequests: (job) => [groupKeyOfJob(api, job) ?? []].flat(),
      }),
      ...more,
    ],
  };
}

/** Admission depends on every field of a pod that has no node, and on any pod's deletion, preemption and annotations. */
function affectsAdmission(previous: Pod, current: Pod): boolean {
  return (
    !previous.spec.nodeName ||
    previous.metadata.deletionTimestamp !== current.metadata.deletionTimestamp ||
    isPreempted(previous) !== isPreempted(current) ||
    !isDeepStrictEqual(previous.metadata.annotations, current.metadata.annotations)
  );
}

/** While a gang is held, that is why it is not Ready. */
function conditionsOf(
  ready: ConditionUpdate,
  admitted: ConditionUpdate | undefined,
  stuck?: ConditionUpdate,
): ConditionUpdate[] {
  if (!admitted) return [ready];
  if (admitted.reason === NOT_GATED && ready.reason === 'Unschedulable')
    return [{ ...ready, message: `The group is ${admitted.message}. ${ready.message}` }, admitted];
  const isHeld = !admitted.status && isHolding(admitted.reason);
  return [isHeld && !ready.warn ? (stuck ?? { ...admitted, type: 'Ready' }) : ready, admitted];
}
