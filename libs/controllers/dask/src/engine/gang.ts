import { isNotFound, type KubeObject, type Pod, type Resource } from '@tutti/kube';
import {
  type Cause,
  type Children,
  type CommonStatus,
  findCondition,
  isPodLive,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { ensureChild, type Written } from './children.ts';
import type { Blockers, DaskCluster, SchedulerReport, Template } from './model.ts';
import { hasLabels } from './pods.ts';
import { busyQuotaOf } from './quota-wait.ts';

// The API of the podgroup controller, which may run in another process.
const GATE = 'tutti.operator/gang';
export const GROUP_LABEL = 'scheduling.x-k8s.io/pod-group';

interface PodGroup extends KubeObject {
  spec?: { minMember?: number };
  status?: CommonStatus;
}

export const PodGroups: Resource<PodGroup> = {
  group: 'scheduling.x-k8s.io',
  version: 'v1alpha1',
  kind: 'PodGroup',
  plural: 'podgroups',
  namespaced: true,
};

/** The PodGroup is polled and not watched, since its CRD may be absent. */
const POLL_MS = 2_000;
const SLOW_POLL_MS = 10_000;
/** A controller that admits gangs answers far sooner. */
const UNANSWERED_MS = 10_000;

/** The cluster's reason, by the PodGroup's. Any other reason has a cause that somebody must remove. */
export const GANG_REASONS: Readonly<Record<string, string>> = {
  Queued: 'WaitingForGang',
  WaitingForRoom: 'WaitingForGang',
  WaitingForQuota: 'WaitingForGang',
  WaitingForGates: 'WaitingForGang',
  WaitingForMembers: 'GangStarting',
  Reserving: 'GangStarting',
  Preempting: 'GangStarting',
  BackingOff: 'GangStarting',
  Requeued: 'GangStarting',
};

/** With these, the PodGroup's `Ready` tells that a wait in `Admitted` is more than a stay in the queue. */
const STUCK: readonly string[] = ['Requeued', 'BelowQuorum', 'Timeout'];

function heldBy(title: string, { reason = '', message = '' }: Partial<Cause>): Cause {
  return { reason: GANG_REASONS[reason] ?? 'GangBlocked', message: `${title}: ${message}` };
}

function nameOf({ scheduler }: DaskCluster): string {
  return scheduler.name.replace(/-scheduler$/, '-gang');
}

/** The same cluster, with every pod a gated member. None is made while its PodGroup is not as it should be. */
export function asGang(cluster: DaskCluster, { problem }: Written<PodGroup>): DaskCluster {
  const joined = (template: Template | Problem): Template | Problem => {
    if (template instanceof Problem) return template;
    if (problem) return problem;
    const { metadata, spec } = template.pod;
    const schedulingGates = [
      ...(spec.schedulingGates ?? []).filter(({ name }) => name !== GATE),
      { name: GATE },
    ];
    const labels = { ...metadata.labels, [GROUP_LABEL]: nameOf(cluster) };
    return { ...template, pod: { metadata: { ...metadata, labels }, spec: { ...spec, schedulingGates } } };
  };
  return {
    ...cluster,
    scheduler: { ...cluster.scheduler, template: joined(cluster.scheduler.template) },
    workerGroups: cluster.workerGroups.map((group) => ({
      ...group,
      template: (port) => joined(group.template(port)),
    })),
  };
}

/** Call it before making pods, or they could be admitted on an earlier, smaller quorum. */
export async function ensurePodGroup(
  children: Children,
  context: ReconcileContext,
  cluster: DaskCluster,
): Promise<Written<PodGroup>> {
  const { owner, ownerKind, workerGroups } = cluster;
  if (workerGroups.length === 0)
    return {
      problem: new Problem('WorkersUnknown', 'The gang cannot start without its default worker group'),
    };
  const name = nameOf(cluster);
  const minMember = workerGroups.reduce((sum, { replicas }) => sum + replicas, 1);
  const labels = { [GROUP_LABEL]: name };
  const child = { owner, ownerKind, name, kind: PodGroups, adoptable: hasLabels(labels) };
  try {
    return await ensureChild(children, context, child, () => ({
      wanted: () => ({ metadata: { labels }, spec: { minMember } }),
      enforce: ['spec.minMember'],
    }));
  } catch (error) {
    if (!isNotFound(error)) throw error;
    return { problem: unadmitted('the cluster has no CRD for PodGroups') };
  }
}

/** What the gang adds to the report on the scheduler, and when to look again. */
export function reportGang(
  { child: group, problem }: Written<PodGroup>,
  pods: readonly Pod[],
  now: number,
): Partial<Pick<SchedulerReport, 'warning' | 'waiting'>> & { requeueAfterMs?: number } {
  const gated = pods.filter((pod) => isPodLive(pod) && isGated(pod));
  if (problem) return { warning: problem, requeueAfterMs: SLOW_POLL_MS };
  const admitted = findCondition(group?.status?.conditions, 'Admitted');
  // A gang that waits for quota may have given all its pods back.
  if (gated.length === 0 && admitted?.reason !== 'WaitingForQuota') return {};
  const isOverdue = gated.some(
    ({ metadata }) => now - Date.parse(metadata.creationTimestamp) > UNANSWERED_MS,
  );
  const requeueAfterMs = isOverdue ? SLOW_POLL_MS : POLL_MS;
  const title = `PodGroup ${group?.metadata.name ?? ''}`;
  const stuck = group?.status?.conditions?.find(
    ({ type, reason = '' }) => type === 'Ready' && STUCK.includes(reason),
  );
  if (
    admitted?.status === 'False' &&
    admitted.reason !== 'AdmissionOff' &&
    admitted.reason !== 'NoGatedMembers'
  )
    return { waiting: heldBy(title, stuck ?? admitted), requeueAfterMs };
  // A long wait has just ended, and the gates are about to go.
  const isReleasing =
    admitted?.status === 'True' && now - Date.parse(admitted.lastTransitionTime ?? '') < UNANSWERED_MS;
  if (!isOverdue || isReleasing) return { requeueAfterMs };
  return { warning: unadmitted(`no controller removes the gates of ${title}`), requeueAfterMs };
}

/** For a gang that a busy quota has left no pod yet, so that its PodGroup cannot tell what it waits for. */
export function waitForQuota(pods: readonly Pod[], reports: readonly Blockers[]): Cause | undefined {
  if (pods.some((pod) => isPodLive(pod) && !isGated(pod))) return undefined;
  const [quota] = reports.flatMap(
    ({ problem, warning }) => busyQuotaOf(problem ?? warning ?? { message: '' }) ?? [],
  );
  if (quota === undefined) return undefined;
  return { reason: 'WaitingForGang', message: `The gang waits for room in ResourceQuota ${quota}` };
}

function isGated({ spec }: Pod): boolean {
  return spec.schedulingGates?.some(({ name }) => name === GATE) ?? false;
}

function unadmitted(cause: string): Problem {
  const message = `Nothing admits the gang: ${cause}. Enable Tutti's podgroup controller, with admission`;
  return new Problem('GangNotAdmitted', message);
}
