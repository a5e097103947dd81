// Why a gang cannot reach its quorum until its user changes something. Quotas are in quota-causes.ts.
import type { Pod } from '@tutti/kube';
import { type Cause, listOf } from '@tutti/runtime';
import { isGated } from '../admission/gate.ts';
import { countOf, type GangState, isOpenEnded, knownBatchesOf, podsOf } from './prospects.ts';
import type { Workload } from './workloads.ts';

export const ROLLOUT_STUCK = 'RolloutStuck';
export const TOO_FEW_REPLICAS = 'TooFewReplicas';
export const OBSTACLES = ['PodsNotCreated', 'OrderedReady', ROLLOUT_STUCK, 'JobSuspended', TOO_FEW_REPLICAS];

/** For a gang that is short of its quorum and stands still. */
export function obstacleOf(gang: GangState): Cause | undefined {
  const batches = knownBatchesOf(gang);
  const refused = batches.flatMap(({ workload }) =>
    workload?.refusal && !workload.refusal.requested ? [workload] : [],
  );
  const coming = countOf(batches.filter(({ workload }) => !workload || !refused.includes(workload)));
  if (coming >= gang.missing) return undefined;
  const [first] = refused;
  if (first)
    return {
      reason: 'PodsNotCreated',
      message: `${first.title} cannot create pods: ${first.refusal?.message}`,
    };
  // With nothing held, nothing waits: its workloads may be scaled down or suspended on purpose.
  if (gang.live.length > 0 ? !gang.live.some(isGated) : coming === 0) return undefined;
  return orderedReady(gang) ?? stuckRolloutOf(gang) ?? suspendedJob(gang) ?? tooFewReplicas(gang);
}

function orderedReady(gang: GangState): Cause | undefined {
  const set = gang.workloads.find(
    (each) => each.isOrdered && each.size > Math.max(podsOf(gang, each).length, 1),
  );
  return (
    set && {
      reason: 'OrderedReady',
      message:
        `${set.title} has podManagementPolicy OrderedReady, so it makes its next pod only once the held one is ready. ` +
        'Set podManagementPolicy: Parallel. The field is immutable, so delete the StatefulSet and create it again',
    }
  );
}

/** A rolling update waits for new pods to get ready, and held pods never do. */
export function stuckRolloutOf(gang: GangState): Cause | undefined {
  if (!gang.live.every(isGated)) return undefined;
  for (const workload of gang.workloads) {
    const message = stuckDeployment(gang, workload) ?? stuckStatefulSet(gang, workload);
    if (message) return { reason: ROLLOUT_STUCK, message };
  }
  return undefined;
}

function stuckDeployment(gang: GangState, workload: Workload): string | undefined {
  const { rollout, title, name, size, wants } = workload;
  const held = podsOf(gang, workload).length;
  if (rollout?.of !== 'Deployment' || held === 0) return undefined;
  if (rollout.isOutdated)
    return (
      `${title} cannot replace the held pods of its earlier template, since it waits for pods to get ready. ` +
      `Delete ReplicaSet ${name}, or set strategy.type: Recreate`
    );
  const needed = held + gang.missing;
  if (wants >= size || rollout.step >= needed || size < needed) return undefined;
  return (
    `${title} rolls out ${rollout.step} at a time and waits for them to get ready, but the quorum takes ${needed} of ` +
    `its new pods. Raise maxSurge and maxUnavailable to ${needed} together, or set strategy.type: Recreate`
  );
}

function stuckStatefulSet(gang: GangState, workload: Workload): string | undefined {
  const { rollout, title } = workload;
  if (rollout?.of !== 'StatefulSet') return undefined;
  const held = podsOf(gang, workload);
  const isOutdated = ({ metadata }: Pod): boolean =>
    metadata.labels?.['controller-revision-hash'] !== rollout.revision &&
    Number(metadata.name.split('-').at(-1)) >= rollout.partition;
  const outdated = held.filter(isOutdated).map(({ metadata }) => metadata.name);
  if (outdated.length > 0)
    return (
      `${title} has a new template, but does not replace held pods, since it waits for pods to get ready. ` +
      `Delete ${listOf(outdated.sort())}`
    );
  if (gang.missing === 0 || held.length === 0 || held.length >= rollout.pods) return undefined;
  return (
    `${title} replaces its next pod only once the held one is ready, and its old pods are not in this group. ` +
    'Delete the old pods, so that the new ones come together'
  );
}

function suspendedJob(gang: GangState): Cause | undefined {
  const names = gang.workloads.filter((each) => each.isSuspended && each.size > 0).map(({ title }) => title);
  if (names.length === 0) return undefined;
  return {
    reason: 'JobSuspended',
    message: `the quorum needs the pods of suspended ${listOf(names.sort())}. Set spec.suspend: false, or have its queue admit it`,
  };
}

function tooFewReplicas(gang: GangState): Cause | undefined {
  const unmade = gang.workloads.reduce(
    (sum, each) => sum + Math.max(each.size - podsOf(gang, each).length, 0),
    0,
  );
  if (isOpenEnded(gang) || unmade >= gang.missing) return undefined;
  const sizes = gang.workloads.map(({ title, size }) => `${title} has ${size}`);
  const fields = new Set(
    gang.workloads.map(({ kind }) =>
      kind === 'Job' ? 'parallelism (and completions, if lower)' : 'replicas',
    ),
  );
  return {
    reason: TOO_FEW_REPLICAS,
    message:
      `its workloads make only ${gang.minMember - gang.missing + unmade} of ${gang.minMember} members at once: ` +
      `${listOf(sizes.sort())}. Raise ${[...fields].sort().join(' or ')}, create the other workloads, or lower minMember`,
  };
}
