// What a gang holds, needs and could give back of its namespace's quotas.
import type { Job, Pod, ResourceQuota } from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import { isGated } from '../admission/gate.ts';
import { isSuspensionManaged } from '../job-suspension.ts';
import type { Contender, Offer } from './contest.ts';
import { wasOverruled } from './job-yield.ts';
import { obstacleOf } from './obstacles.ts';
import { batchesOf, type GangState, ownerUidOf } from './prospects.ts';
import { chargeOf, fitsIn, leastChargeOf, limitsOf, sumOf } from './quota-charge.ts';

/** A gang as its group's last reconcile saw it. */
export interface Entrant extends GangState {
  isSettled: boolean;
  since: number;
  /** When its group was made. */
  createdAt: number;
  /** Its members have the gate, or have had it. */
  usesGate: boolean;
  /** The reason in its group's `Admitted` condition. */
  reason?: string;
  /** Whether the nodes have room for these pods. Absent without the room check. */
  fits?(this: void, pods: readonly Pod[]): boolean;
}

export function contenderOf(gang: Entrant, quotas: readonly ResourceQuota[]): Contender {
  const { id, name, live, missing, workloads, samples } = gang;
  const released = live.filter((pod) => !isGated(pod));
  const costOf = (pods: readonly Pod[]): Offer['frees'] => sumOf(pods.map((pod) => chargeOf(quotas, pod)));
  const batches = missing > 0 ? batchesOf(gang) : undefined;
  const needs = leastChargeOf(quotas, batches ?? [], missing);
  const holds = costOf(live);
  const isHeldWhole = gang.isSettled && missing === 0 && released.length === 0;
  const lacksNodes = isHeldWhole && gang.reason === 'DoesNotFit';
  const canComplete = (): boolean =>
    gang.usesGate &&
    batches !== undefined &&
    !obstacleOf(gang) &&
    fitsIn(sumOf([holds, needs]), limitsOf(quotas).hard);
  const isHopeless = lacksNodes || (isHeldWhole && gang.reason === 'InvalidTopology');
  const isShort = gang.isSettled && missing > 0;
  const priorities = [...samples.values()].map(({ spec }) => spec.priority ?? 0);
  // Every contest asks each waiting gang, and the answer takes a plan. The gang's next reconcile asks anew.
  let mayFit: boolean | undefined;
  return {
    id,
    name,
    priority: priorities.length > 0 ? priorities.reduce((a, b) => Math.max(a, b)) : 0,
    // Pods come and go as they are given back, so their age cannot keep a gang's place.
    arrival: workloads.length > 0 ? Math.min(...workloads.map((each) => each.createdAt)) : gang.createdAt,
    hasStarted: released.length > 0,
    standing: isShort && canComplete() ? 'contends' : isShort || isHopeless ? 'yields' : 'keeps',
    needs,
    holds,
    ends: costOf(released.filter(({ spec }) => spec.restartPolicy !== 'Always')),
    offers:
      released.length > 0 ? [] : offersOf(gang).map((offer) => ({ ...offer, frees: costOf(offer.pods) })),
    lacksNodes,
    isQueued: isHeldWhole && (gang.reason === 'WaitingForRoom' || gang.reason === 'Queued'),
    mayFit: () => (mayFit ??= gang.fits?.([...live, ...unmadePodsOf(gang)]) ?? true),
  };
}

/** A pod that has no controller would never come back. */
function offersOf({ live, jobs }: GangState): Omit<Offer, 'frees'>[] {
  const whole = jobs
    .map((job) => ({ job, pods: live.filter((pod) => ownerUidOf(pod) === job.metadata.uid) }))
    .filter(({ job, pods }) => pods.length > 0 && maySuspend(job));
  const suspended = new Set(whole.map(({ job }) => job.metadata.uid));
  const single = live.filter((pod) => controllerOf(pod) && !suspended.has(ownerUidOf(pod)));
  return [...whole, ...single.reverse().map((pod) => ({ pods: [pod] }))];
}

function maySuspend(job: Job): boolean {
  return !isSuspensionManaged(job) && !wasOverruled(job);
}

/** Stand-ins for the members that would complete its quorum. */
function unmadePodsOf(gang: GangState): Pod[] {
  const { namespace } = gang;
  return (batchesOf(gang) ?? [])
    .flatMap((batch) => Array.from({ length: Math.min(batch.count, gang.missing) }, () => batch))
    .slice(0, gang.missing)
    .map(({ shape: { spec }, workload }, index) => {
      const name = `${gang.name}-unmade-${index}`;
      const labels = workload?.labels ?? gang.live.at(-1)?.metadata.labels;
      const containers = spec.containers.map(({ resources, ...container }) => ({
        ...container,
        resources: { requests: { ...resources?.limits, ...resources?.requests } },
      }));
      return {
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { namespace, name, uid: name, labels, resourceVersion: '', creationTimestamp: '' },
        spec: { ...spec, containers, nodeName: undefined },
      };
    });
}
