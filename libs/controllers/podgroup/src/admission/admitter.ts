import type { Pod } from '@tutti/kube';
import {
  attempt,
  EventRecorder,
  inParallel,
  isPodLive,
  ObjectMemory,
  OPTIONS,
  PodSet,
  type Problem,
  type ReconcileContext,
  type RuntimeOptions,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { PodGroupApi } from '../apis.ts';
import type { PodGroup } from '../kinds.ts';
import { gangId, gangOf } from './gang.ts';
import { GATE, isGated, removeGate } from './gate.ts';
import { ADMITTED, type AdmissionPlan, planAdmission } from './plan.ts';
import { type Queue, CapacityQueue } from './queue.ts';

/** A group is often made just after its first pods. */
const GROUP_MS = 3_000;
const REMIND_MS = 30 * 60_000;

/** One way of dealing with gated members. */
export interface Admitter {
  plan(context: ReconcileContext, api: PodGroupApi, group: PodGroup, pods: readonly Pod[]): AdmissionPlan;
  /** Call it once the plan's record is stored. */
  act(context: ReconcileContext, plan: AdmissionPlan): Promise<Problem | undefined>;
  /** For pods whose group does not exist. Returns when to look again. */
  warnOfMissingGroup(context: ReconcileContext, api: PodGroupApi, pods: readonly Pod[]): number | undefined;
  /** Takes a group whose spec cannot be used out of the queue. */
  forget(context: ReconcileContext, api: PodGroupApi): void;
}

/** With admission off: it only says why gated members stay where they are. */
@injectable()
export class DisabledAdmitter implements Admitter {
  plan(_context: ReconcileContext, api: PodGroupApi, group: PodGroup, pods: readonly Pod[]): AdmissionPlan {
    const message = `gang admission is switched off, so nothing removes the gate ${GATE}`;
    const isHeld = gangOf(api, group, pods).gated.length > 0;
    const wasHeld = group.status?.conditions?.some(
      ({ type, status }) => type === ADMITTED && status === 'False',
    );
    const condition = {
      type: ADMITTED,
      status: false,
      ...(isHeld
        ? { reason: 'AdmissionOff', message, warn: true }
        : { reason: 'NoGatedMembers', message: 'no member is held' }),
    };
    return {
      record: group.status?.admission,
      condition: isHeld || wasHeld ? condition : undefined,
      release: [],
      evict: [],
    };
  }

  act(): Promise<undefined> {
    return Promise.resolve(undefined);
  }

  warnOfMissingGroup(): undefined {
    return undefined;
  }

  forget(): undefined {
    return undefined;
  }
}

@injectable()
export class QuorumAdmitter implements Admitter {
  protected queue: Queue = { consult: () => ({ admit: true }) };
  protected unchecked?: string;
  private readonly reminders = new ObjectMemory(2 * REMIND_MS, () => ({ dueAt: Date.now() + GROUP_MS }));

  constructor(
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(OPTIONS) { namespaces }: Pick<RuntimeOptions, 'namespaces'>,
  ) {
    this.unchecked =
      namespaces.length > 0
        ? 'with --namespaces the manager cannot see what uses the nodes'
        : 'the room check is off';
  }

  plan({ wake }: ReconcileContext, api: PodGroupApi, group: PodGroup, pods: readonly Pod[]): AdmissionPlan {
    const gang = gangOf(api, group, pods);
    const verdict = this.queue.consult(gang.id, gang, wake);
    return planAdmission({ gang, verdict, unchecked: this.unchecked, now: Date.now() });
  }

  async act(context: ReconcileContext, { release, evict }: AdmissionPlan): Promise<Problem | undefined> {
    return (
      (await attempt('remove a gate', () => inParallel(release, (pod) => removeGate(context.client, pod)))) ??
      (await attempt('delete a member that was not placed', () => this.podSet.delete(context, evict)))
    );
  }

  forget({ key, wake }: ReconcileContext, api: PodGroupApi): void {
    this.queue.consult(gangId(api, key), undefined, wake);
  }

  warnOfMissingGroup(context: ReconcileContext, api: PodGroupApi, pods: readonly Pod[]): number | undefined {
    this.forget(context, api);
    let wait: number | undefined;
    for (const pod of pods.filter((each) => isPodLive(each) && isGated(each))) {
      const note = this.reminders.open(pod);
      if (note.dueAt <= Date.now()) {
        const message = `The pod is held for PodGroup ${context.key.name} (${api.kind.group}), which does not exist`;
        this.events.warning(pod, 'PodGroupNotFound', message);
        // An Event is kept for an hour.
        note.dueAt = Date.now() + REMIND_MS;
      }
      wait = Math.min(wait ?? Infinity, note.dueAt - Date.now());
    }
    return wait;
  }
}

@injectable()
export class CapacityAdmitter extends QuorumAdmitter {
  constructor(
    @inject(PodSet) podSet: PodSet,
    @inject(EventRecorder) events: EventRecorder,
    @inject(CapacityQueue) queue: CapacityQueue,
  ) {
    super(podSet, events, { namespaces: [] });
    this.queue = queue;
    this.unchecked = undefined;
  }
}
