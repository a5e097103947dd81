// The shell around the state machine: it asks the queue, and has a step's writes made in the right order.
import type { Pod } from '@tutti/kube';
import { isPodLive, isSameJson, type ReconcileContext, soonest } from '@tutti/runtime';
import { inject, injectable, type InjectionToken } from 'tsyringe';
import { groupId, type PodGroupApi } from '../apis.ts';
import type { PodGroup } from '../kinds.ts';
import type { Turn } from '../queue/verdict.ts';
import { ROLLOUT_STUCK } from '../quorum/obstacles.ts';
import { QuorumReviewer } from '../quorum/reviewer.ts';
import type { Admission, Admitter } from './admitter.ts';
import { candidatesOf, waitingOf } from './candidate.ts';
import { type GroupState, isInHand } from './gang.ts';
import { Gangs } from './gangs.ts';
import { isGated } from './gate.ts';
import { MissingGroupWarner } from './missing-group.ts';
import { nominate } from './nomination.ts';
import type { RoomCheck } from './room-check.ts';
import { nextStep } from './states.ts';
import { held, NO_GATED_MEMBERS, type Step } from './step.ts';
import { stuckOf } from './stuck.ts';
import { write } from './writes.ts';

export function gateAdmitter(
  api: PodGroupApi,
  roomCheck: InjectionToken<RoomCheck>,
): InjectionToken<Admitter> {
  @injectable()
  class GateAdmitter implements Admitter {
    private leadingSince?: number;

    constructor(
      @inject(Gangs) private readonly gangs: Gangs,
      @inject(roomCheck) private readonly room: RoomCheck,
      @inject(QuorumReviewer) private readonly quorum: QuorumReviewer,
      @inject(MissingGroupWarner) private readonly missingGroup: MissingGroupWarner,
    ) {}

    async admit(context: ReconcileContext, group: PodGroup, pods: readonly Pod[]): Promise<Admission> {
      const now = Date.now();
      const leadingSince = (this.leadingSince ??= now);
      const state = this.gangs.stateOf(api, group, pods);
      const turn = this.room.queue.consult(state.id, candidatesOf(state, now), context.wake);
      const step = nextStep(state, { turn, checksRoom: this.room.isOn, now, leadingSince });
      const { record, condition, release = [], remove = [] } = step;

      const proceed = async (): Promise<Admission> => {
        const problem = await write(context, this.room, state, step);
        const explained = await this.explain(context, state, step, turn);
        const isEvicted = record?.victims !== undefined && !problem;
        return {
          ...explained,
          stuck: stuckOf(state, { record, condition: explained.condition }),
          problem,
          record: isEvicted ? { ...record, victims: undefined } : record,
        };
      };
      // What cannot be undone waits for its record. Otherwise the writes come first, so that a refusal costs one more.
      const isFinal = release.length + remove.length > 0 || record?.victims !== undefined;
      return isFinal && !isSameJson(record, group.status?.admission)
        ? { record, condition, stuck: stuckOf(state, step), proceed }
        : proceed();
    }

    async abandon(
      context: ReconcileContext,
      pods: readonly Pod[],
      exists: boolean,
    ): Promise<number | undefined> {
      const { key, client, wake } = context;
      this.room.queue.consult(groupId(api, key), [], wake);
      const reminderMs = exists ? undefined : this.missingGroup.warn(api, key.name, pods);
      await nominate(
        client,
        pods.filter((pod) => isPodLive(pod) && isGated(pod)),
      );
      const review = await this.quorum.review(context, { api });
      const request = await this.room.scaleUp?.sync(context, api);
      return soonest([reminderMs, review.requeueAfterMs, request?.requeueAfterMs]);
    }

    /** Adds why members are missing, or what was asked of an autoscaler. */
    private async explain(
      context: ReconcileContext,
      state: GroupState,
      { record, condition, short, requeueAfterMs }: Step,
      turn: Turn | undefined,
    ): Promise<Admission> {
      const { candidate, verdict } = turn ?? {};
      const review = await this.quorum.review(context, { api, state, short, fits: this.room.fitCheck?.fits });
      const lacking = verdict && 'lacksNodes' in verdict && verdict.lacksNodes ? candidate : undefined;
      const request = keepsRequest(state, turn)
        ? undefined
        : await this.room.scaleUp?.sync(context, api, lacking);
      const more = [
        request?.says,
        verdict?.step === 'hold' && review.says?.reason === ROLLOUT_STUCK && review.says.message,
      ];
      // Beside a gang that runs, a second Job's pods or a replacement may be refused.
      const isRunning = record?.state === 'Placed' && condition?.status === true;
      const lacksMembers = short ?? (isRunning || !condition || condition.reason === NO_GATED_MEMBERS.reason);
      return {
        condition:
          review.says && lacksMembers
            ? held(review.says, true)
            : condition && { ...condition, message: [condition.message, ...more].filter(Boolean).join('; ') },
        requeueAfterMs: soonest([requeueAfterMs, review.requeueAfterMs, request?.requeueAfterMs]),
      };
    }
  }
  return GateAdmitter;
}

/** A request for nodes is the first gang's. It stays between two verdicts, and while another gang starts. */
function keepsRequest(state: GroupState, turn: Turn | undefined): boolean {
  return turn
    ? !turn.verdict || turn.isOvertaking === true
    : isInHand(state.record) && waitingOf(state).length > 0;
}
