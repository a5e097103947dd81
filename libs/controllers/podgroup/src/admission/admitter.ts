import type { Pod } from '@tutti/kube';
import {
  type ConditionUpdate,
  findCondition,
  isPodLive,
  type Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { injectable } from 'tsyringe';
import type { PodGroup } from '../kinds.ts';
import { GATE, isGated } from './gate.ts';
import type { AdmissionRecord } from './record.ts';
import { ADMITTED, held, NO_GATED_MEMBERS } from './step.ts';

/** What admission adds to a group's status. */
export interface Admission {
  record?: AdmissionRecord;
  condition?: ConditionUpdate;
  /** What `Ready` says in place of that condition, for a gang that does more than queue. */
  stuck?: ConditionUpdate;
  problem?: Problem;
  requeueAfterMs?: number;
  /** The writes that rest on the record. Call it once that is stored, and store what it returns. */
  proceed?(this: void): Promise<Admission>;
}

/** One way of dealing with gated members. */
export interface Admitter {
  admit(context: ReconcileContext, group: PodGroup, pods: readonly Pod[]): Promise<Admission>;
  /** For a group that does not exist, or whose spec cannot be used. Returns when to look again. */
  abandon(context: ReconcileContext, pods: readonly Pod[], exists: boolean): Promise<number | undefined>;
}

/** With admission off: it only says why gated members stay where they are. */
@injectable()
export class DisabledAdmitter implements Admitter {
  admit(_context: ReconcileContext, { status }: PodGroup, pods: readonly Pod[]): Promise<Admission> {
    const message = `gang admission is switched off, so nothing removes the gate ${GATE}`;
    const wasHeld = findCondition(status?.conditions, ADMITTED)?.status === 'False';
    const condition = pods.some((pod) => isPodLive(pod) && isGated(pod))
      ? held({ reason: 'AdmissionOff', message }, true)
      : wasHeld
        ? held(NO_GATED_MEMBERS)
        : undefined;
    return Promise.resolve({ record: status?.admission, condition });
  }

  abandon(): Promise<undefined> {
    return Promise.resolve(undefined);
  }
}
