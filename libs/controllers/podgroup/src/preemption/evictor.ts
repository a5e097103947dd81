import { isNotFound, isObjectName, keyOf, type ObjectKey, type Pod, Pods } from '@tutti/kube';
import {
  allow,
  EventRecorder,
  inParallel,
  isPodLive,
  Metrics,
  OPTIONS,
  type Permission,
  type ReconcileContext,
  type RuntimeOptions,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { untrack } from '../admission/delete-members.ts';
import { APIS } from '../apis.ts';
import { groupKeyOf } from '../members.ts';
import type { Victim } from '../queue/verdict.ts';
import { isPreempted, markPreempted } from './mark.ts';
import { priorityOf } from './priority.ts';

export const PREEMPTION_PERMISSIONS: readonly Permission[] = [
  allow(Pods, ['get', 'patch', 'delete']),
  allow(Pods, ['patch'], { subresource: 'status' }),
];

export interface Preemptor {
  group: ObjectKey;
  /** From `preemptingPriorityOf` its members, and never from a status, which users may be able to write. */
  priority: number;
  /** An earlier reconcile chose the victims. If it touched none, they are left alone: the gang may no longer fit. */
  isInherited?: boolean;
}

/** Evicts a gang's victims as the scheduler would: by a condition and a plain deletion, which no budget refuses. */
@injectable()
export class Evictor {
  private readonly preempted;

  constructor(
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(OPTIONS) private readonly options: Pick<RuntimeOptions, 'namespaces'>,
    @inject(Metrics) metrics: Metrics,
  ) {
    this.preempted = metrics.counter(
      'tutti_podgroup_preempted_pods_total',
      'Pods deleted to make room for a gang of higher priority.',
      ['victim'],
    );
    metrics.onLead(() => ['member', 'other'].forEach((victim) => this.preempted.inc({ victim }, 0)));
  }

  /** Store the victims first. Calling it again with the same ones finishes the work and repeats none of it. */
  async evict(context: ReconcileContext, preemptor: Preemptor, victims: readonly Victim[]): Promise<void> {
    const found = await inParallel(victims, (victim) => this.read(context, preemptor, victim));
    const live = found.filter((pod) => pod !== undefined);
    if (preemptor.isInherited && live.length === victims.length && !live.some(isPreempted)) return;
    // All are marked before any goes, so that a victim gang's replacements find none of it left to join.
    const marked = await inParallel(live, (pod) => this.mark(context, preemptor, pod));
    const going = marked.filter((pod) => pod !== undefined);
    await untrack(context.client, going.filter(isInGroup));
    await inParallel(going, (pod) => this.delete(context, preemptor, pod));
  }

  /** Undefined if it has gone or is going, or is not this gang's to preempt. */
  private async read(
    { client, log }: ReconcileContext,
    { priority }: Preemptor,
    victim: Victim,
  ): Promise<Pod | undefined> {
    const { namespaces } = this.options;
    if (!isObjectName(victim.namespace)) return undefined;
    if (namespaces.length > 0 && !namespaces.includes(victim.namespace)) return undefined;
    const pod = await client.find(Pods, victim);
    if (pod?.metadata.uid !== victim.uid || !isPodLive(pod)) return undefined;
    if (priorityOf(pod) < priority) return pod;
    log.warn({ pod: keyOf(victim) }, "Not preempting a pod whose priority is not lower than the gang's");
    return undefined;
  }

  private async mark({ client }: ReconcileContext, { group }: Preemptor, pod: Pod): Promise<Pod | undefined> {
    try {
      return isPreempted(pod) ? pod : await markPreempted(client, pod, group);
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  private async delete({ client }: ReconcileContext, { group }: Preemptor, pod: Pod): Promise<void> {
    if (!(await client.delete(Pods, pod.metadata))) return;
    this.preempted.inc({ victim: isInGroup(pod) ? 'member' : 'other' });
    const where = pod.spec.nodeName ? ` on node ${pod.spec.nodeName}` : '';
    this.events.normal(pod, 'Preempted', `Preempted by the gang ${keyOf(group)}${where}`);
  }
}

function isInGroup(pod: Pod): boolean {
  return APIS.some((api) => groupKeyOf(api, pod));
}
