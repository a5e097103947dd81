// No controller watches quotas, and after many refusals a ReplicaSet's next try can be 16 minutes away. Any change to
// the workload, or to one of its pods, brings it on.
import {
  isNotFound,
  Jobs,
  type KubeClient,
  type KubeObject,
  Pods,
  ReplicaSets,
  type Resource,
  type ResourceQuota,
  StatefulSets,
} from '@tutti/kube';
import { backoffMs, controllerOf, inParallel, ObjectMemory } from '@tutti/runtime';
import type { Entrant } from './contender.ts';
import { batchesOf, type GangState, knownBatchesOf, ownerUidOf } from './prospects.ts';
import { WAITING_FOR_QUOTA } from './quota-causes.ts';
import { fitsIn, limitsOf } from './quota-charge.ts';
import { TURN_MS, type Turns } from './turns.ts';

const NUDGED_AT = 'tutti.operator/quota-freed-at';

interface Target {
  resource: Resource;
  name: string;
  subresource?: 'status';
}

const KINDS = {
  Job: { resource: Jobs },
  // The status subresource takes an annotation too. The right to patch these themselves would be one to create pods.
  ReplicaSet: { resource: ReplicaSets, subresource: 'status' },
  StatefulSet: { resource: StatefulSets, subresource: 'status' },
} as const;

const MAX_NUDGES = 3;
const FIRST_PAUSE_MS = 2_000;

/** Wakes the controllers of a gang that has lacked quota and now has it, a few times at the most. */
export class Nudger {
  private readonly notes = new ObjectMemory(3_600_000, () => ({ hasLacked: false, count: 0, dueAt: 0 }));

  /** Returns when to call it again. */
  async nudge(
    client: KubeClient,
    group: KubeObject,
    gangs: readonly Entrant[],
    turns: Turns,
    quotas: readonly ResourceQuota[],
  ): Promise<number | undefined> {
    const short = gangs.filter(({ missing, usesGate }) => missing > 0 && usesGate);
    if (short.length === 0) {
      this.notes.forget(group);
      return undefined;
    }
    const { free } = limitsOf(quotas);
    const fitting = short.filter(({ id }) => fitsIn(turns.contender(id, quotas)?.needs ?? {}, free));
    const note = this.notes.open(group);
    if (fitting.length === 0) note.count = 0;
    note.hasLacked ||= fitting.length < short.length || short.some(wasRefusedQuota);
    const due = fitting.filter(({ isSettled }) => isSettled);
    if (!note.hasLacked || note.count === MAX_NUDGES || due.length === 0) return undefined;
    const allowed = due.filter(({ id }) => quotas.length === 0 || turns.isServed(id));
    // The gangs before it may make no use of the quota, which only a later contest finds out.
    if (allowed.length === 0) return TURN_MS / 3;
    if (Date.now() >= note.dueAt) {
      note.dueAt = Date.now() + backoffMs(++note.count, FIRST_PAUSE_MS, Infinity);
      for (const gang of allowed) await touchControllers(client, gang);
    }
    return note.dueAt - Date.now();
  }
}

/** This may have been before the manager started. */
function wasRefusedQuota(gang: Entrant): boolean {
  return (
    gang.reason === WAITING_FOR_QUOTA ||
    knownBatchesOf(gang).some(({ workload }) => workload?.refusal?.requested)
  );
}

async function touchControllers(client: KubeClient, gang: GangState): Promise<void> {
  const known = new Set(gang.workloads.map(({ uid }) => uid));
  const others = gang.live.filter((pod) => controllerOf(pod) && !known.has(ownerUidOf(pod)));
  const onePerOwner = [...new Map(others.map((pod) => [ownerUidOf(pod), pod])).values()];
  const targets = (batchesOf(gang) ?? []).flatMap(({ workload }): Target[] =>
    workload
      ? [{ ...KINDS[workload.kind], name: workload.name }]
      : onePerOwner.map(({ metadata }) => ({ resource: Pods, name: metadata.name })),
  );
  const patch = { metadata: { annotations: { [NUDGED_AT]: new Date().toISOString() } } };
  await inParallel(targets, async ({ resource, name, subresource }) => {
    try {
      await client.patch(resource, { namespace: gang.namespace, name }, patch, subresource);
    } catch (error) {
      if (!isNotFound(error)) throw error;
    }
  });
}
