import { type Pod, Pods } from '@tutti/kube';
import {
  blockedBy,
  type Cache,
  cacheOf,
  type ConditionUpdate,
  EventRecorder,
  notePodUpdate,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  soonest,
  StatusWriter,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable, type InjectionToken } from 'tsyringe';
import { isGated } from './admission/gate.ts';
import type { Gatekeeper } from './admission/gatekeeper.ts';
import { ADMITTED, type AdmissionPlan } from './admission/plan.ts';
import type { PodGroupApi } from './apis.ts';
import { assess } from './assess.ts';
import { type PodGroup, specFaultOf } from './kinds.ts';
import { affectsStatus, groupKeyOf, memberOf, membersIn } from './members.ts';
import { WaitMetrics } from './metrics.ts';

/** The reconciler of one API group, with its watch on pods. */
export function reconcilerFor(
  api: PodGroupApi,
  keeper: InjectionToken<Gatekeeper>,
  more: readonly Watch[] = [],
): ReconcilerDescriptor {
  @injectable()
  class PodGroupReconciler implements Reconciler {
    constructor(
      @inject(cacheOf(api.kind)) private readonly groups: Cache<PodGroup>,
      @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
      @inject(keeper) private readonly gatekeeper: Gatekeeper,
      @inject(StatusWriter) private readonly status: StatusWriter,
      @inject(EventRecorder) private readonly events: EventRecorder,
      @inject(WaitMetrics) private readonly waits: WaitMetrics,
    ) {}

    async reconcile(context: ReconcileContext): Promise<Result | undefined> {
      const group = this.groups.get(context.key);
      const pods = membersIn(this.pods, api, context.key);
      if (!group) return { requeueAfterMs: this.gatekeeper.strays(context, api, pods) };
      const fault = specFaultOf(group);
      if (fault) {
        this.gatekeeper.forget(context, api);
        return this.status.giveUp<PodGroup>(context, api.kind, group, fault);
      }

      const plan = this.gatekeeper.plan(context, api, group, pods);
      const members = pods.flatMap((pod) => memberOf(api, pod) ?? []);
      const assessment = assess(api, group, members, new Date());
      const fields = { ...assessment.fields, admission: plan.record };
      const write = (object: PodGroup, admitted = plan.condition): Promise<PodGroup | undefined> =>
        this.status.write<PodGroup>(
          context,
          api.kind,
          object,
          fields,
          conditionsOf(assessment.ready, admitted),
        );

      // With the decision on record already, the gates come first, so that a refusal is part of the one write.
      const isRecorded = plan.record?.time === group.status?.admission?.time;
      let refusal = isRecorded ? await this.gatekeeper.act(context, plan) : undefined;
      let stored = await write(group, refusal && blockedBy(refusal, ADMITTED));
      if (!stored) return undefined;
      this.waits.observe(api, group, stored);
      this.announce(group, stored, assessment.ready, plan);
      if (!isRecorded) {
        refusal = await this.gatekeeper.act(context, plan);
        if (refusal) stored = await write(stored, blockedBy(refusal, ADMITTED));
      }
      if (refusal && stored) throw refusal;
      return { requeueAfterMs: soonest([assessment.requeueAfterMs, plan.requeueAfterMs]) };
    }

    private announce(
      before: PodGroup,
      after: PodGroup,
      ready: ConditionUpdate,
      { record, release }: AdmissionPlan,
    ): void {
      const phase = after.status?.phase;
      // Failed has had its Warning, through the condition.
      if (phase && phase !== before.status?.phase && phase !== 'Failed')
        this.events.normal(after, phase, ready.message);
      if (record?.witness !== undefined && record.witness !== before.status?.admission?.witness)
        this.events.normal(after, ADMITTED, `Releasing ${release.length} members`);
    }
  }

  return {
    name: api.name,
    for: api.kind,
    reconciler: PodGroupReconciler,
    watches: [
      watches(Pods, {
        selector: { matchExpressions: [{ key: api.label, operator: 'Exists' }] },
        changed: (previous, current) => {
          notePodUpdate(previous, current);
          return affectsStatus(api, previous, current) || affectsAdmission(previous, current);
        },
        wakes: (pod, lookups) => {
          const key = groupKeyOf(api, pod);
          return key && (isGated(pod) || lookups.cache(api.kind).get(key)) ? [key] : [];
        },
      }),
      ...more,
    ],
  };
}

/** Any change to a pod that had no node can, and a deletion. */
function affectsAdmission(previous: Pod, current: Pod): boolean {
  return (
    !previous.spec.nodeName || previous.metadata.deletionTimestamp !== current.metadata.deletionTimestamp
  );
}

/** While a gang is held, that is why it is not Ready. */
function conditionsOf(ready: ConditionUpdate, admitted: ConditionUpdate | undefined): ConditionUpdate[] {
  if (!admitted) return [ready];
  const explains = !admitted.status && admitted.reason !== 'NoGatedMembers' && !ready.status && !ready.warn;
  return [explains ? { ...admitted, type: 'Ready' } : ready, admitted];
}
