import { isNotFound, type KubeObject, type Pod, type Resource } from '@tutti/kube';
import {
  attempt,
  Children,
  type CommonStatus,
  controllerReference,
  findCondition,
  isPodLive,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { DaskCluster, SchedulerReport, Template } from './model.ts';

// The API of the podgroup controller, which may run in another process.
const GATE = 'tutti.operator/gang';
const GROUP_LABEL = 'scheduling.x-k8s.io/pod-group';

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

/** It is not watched, since its CRD may be absent. */
const POLL_MS = 2_000;
const SLOW_POLL_MS = 10_000;
/** A controller that admits gangs answers far sooner. */
const UNANSWERED_MS = 10_000;

const UNWATCHED = { get: (): undefined => undefined };

export interface KeptGroup {
  group?: PodGroup;
  failure?: Problem;
}

function nameOf({ scheduler }: DaskCluster): string {
  return scheduler.name.replace(/-scheduler$/, '-gang');
}

/** The same cluster, with every pod a gated member. None is made while its PodGroup is not as it should be. */
export function asGang(cluster: DaskCluster, { failure }: KeptGroup): DaskCluster {
  const joined = (template: Template | Problem): Template | Problem => {
    if (template instanceof Problem) return template;
    if (failure) return failure;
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

@injectable()
export class GangKeeper {
  constructor(@inject(Children) private readonly children: Children) {}

  /** Call it before making pods, or they could be admitted on an earlier, smaller quorum. */
  async ensure(context: ReconcileContext, cluster: DaskCluster): Promise<KeptGroup> {
    const { owner, ownerKind, workerGroups } = cluster;
    if (workerGroups.length === 0)
      return {
        failure: new Problem('WorkersUnknown', 'The gang cannot start without its default worker group'),
      };
    const name = nameOf(cluster);
    const spec = { minMember: workerGroups.reduce((sum, { replicas }) => sum + replicas, 1) };
    const labels = { [GROUP_LABEL]: name };
    const adoptable = ({ metadata }: PodGroup): boolean => metadata.labels?.[GROUP_LABEL] === name;
    const ownerReferences = [controllerReference(owner)];
    let group: PodGroup | undefined;
    const failure = await attempt(`write PodGroup ${name}`, async () => {
      group = await this.children.find(context, {
        owner,
        ownerKind,
        kind: PodGroups,
        name,
        cache: UNWATCHED,
        adoptable,
      });
      if (
        group?.spec?.minMember === spec.minMember &&
        group.metadata.ownerReferences?.some(({ uid }) => uid === owner.metadata.uid)
      )
        return;
      const { namespace } = owner.metadata;
      const { uid, resourceVersion } = group?.metadata ?? {};
      try {
        group = await context.client.apply(PodGroups, {
          metadata: { name, namespace, uid, resourceVersion, labels, ownerReferences },
          spec,
        });
      } catch (error) {
        if (!isNotFound(error) || group) throw error;
        throw unadmitted('the cluster has no CRD for PodGroups');
      }
    });
    return { group, failure };
  }
}

/** What the gang adds to the report on the scheduler, and when to look again. */
export function reportGang(
  { group, failure }: KeptGroup,
  pods: readonly Pod[],
  now: number,
): Partial<Pick<SchedulerReport, 'trouble' | 'waiting'>> & { requeueAfterMs?: number } {
  const gated = pods.filter(
    (pod) => isPodLive(pod) && pod.spec.schedulingGates?.some(({ name }) => name === GATE),
  );
  if (failure) return { trouble: failure, requeueAfterMs: SLOW_POLL_MS };
  if (gated.length === 0) return {};
  const admitted = findCondition(group?.status?.conditions, 'Admitted');
  const isOverdue = gated.some(
    ({ metadata }) => now - Date.parse(metadata.creationTimestamp) > UNANSWERED_MS,
  );
  const requeueAfterMs = isOverdue ? SLOW_POLL_MS : POLL_MS;
  const title = `PodGroup ${group?.metadata.name ?? ''}`;
  if (
    admitted?.status === 'False' &&
    admitted.reason !== 'AdmissionOff' &&
    admitted.reason !== 'NoGatedMembers'
  )
    return { waiting: `${title}: ${admitted.message ?? ''}`, requeueAfterMs };
  // A long wait has just ended, and the gates are about to go.
  const isReleasing =
    admitted?.status === 'True' && now - Date.parse(admitted.lastTransitionTime ?? '') < UNANSWERED_MS;
  if (!isOverdue || isReleasing) return { requeueAfterMs };
  return { trouble: unadmitted(`no controller removes the gates of ${title}`), requeueAfterMs };
}

function unadmitted(cause: string): Problem {
  const message = `Nothing admits the gang: ${cause}. Enable Tutti's podgroup controller, with admission`;
  return new Problem('GangNotAdmitted', message);
}
