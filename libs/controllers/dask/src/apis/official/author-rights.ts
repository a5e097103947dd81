import { Deployments, HorizontalPodAutoscalers, Services } from '@tutti/kube';
import {
  allow,
  APPROVED_ANNOTATION,
  type AuthorRight,
  type CustomKind,
  type GuardedField,
} from '@tutti/runtime';
import { budgetRight, gangRight, podsRight, serviceRight } from '../author-rights.ts';
import { RUN_KEY } from './job/record.ts';
import { Autoscalers, DaskJobs, OfficialClusters, WorkerGroups } from './kinds.ts';

const inheritedFrom = (metadata: string, as: 'labels' | 'annotations'): GuardedField => ({
  as,
  path: `${metadata}.${as}`,
  inherited: true,
});

const OWN_ANNOTATIONS = inheritedFrom('metadata', 'annotations');
/** Services and network policies select pods by the labels. */
const OWN_METADATA = [inheritedFrom('metadata', 'labels'), OWN_ANNOTATIONS];
/** These decide whether a job runs again. */
const RUN_ANNOTATIONS = [APPROVED_ANNOTATION, RUN_KEY].map((key) => `metadata.annotations[${key}]`);

/** For a cluster's spec at the path `spec`. A job's author answers for the DaskCluster that Tutti makes. */
function clusterRights(kind: CustomKind, spec: string, ...inherited: GuardedField[]): AuthorRight[] {
  const scheduler: GuardedField = { as: 'annotations', path: `${spec}.scheduler.metadata.annotations` };
  return [
    serviceRight(kind, `${spec}.scheduler.service`),
    ...[Services, Deployments].map((child) => ({
      kind,
      fields: [...inherited, scheduler],
      needs: allow(child, ['create']),
      because: `Annotations are copied to the scheduler's ${child.kind}, where other controllers act on those with a prefix.`,
    })),
    budgetRight(kind, `${spec}.worker`),
    gangRight(kind, spec),
  ];
}

export const OFFICIAL_AUTHOR_RIGHTS: AuthorRight[] = [
  podsRight(OfficialClusters, ['worker.replicas'], ...OWN_METADATA),
  ...clusterRights(OfficialClusters, 'spec', OWN_ANNOTATIONS),
  podsRight(WorkerGroups, ['worker.replicas'], ...OWN_METADATA),
  budgetRight(WorkerGroups, 'spec.worker'),
  {
    kind: Autoscalers,
    fields: ['spec'],
    needs: allow(WorkerGroups, ['patch']),
    orCreate: HorizontalPodAutoscalers,
    because: "It scales a DaskWorkerGroup, which may be somebody else's.",
  },
  podsRight(DaskJobs, ['suspend', 'cluster.spec.worker.replicas'], ...OWN_METADATA, ...RUN_ANNOTATIONS),
  // The DaskCluster gets all of `spec.cluster.metadata`, and its children inherit from it.
  ...clusterRights(
    DaskJobs,
    'spec.cluster.spec',
    OWN_ANNOTATIONS,
    inheritedFrom('spec.cluster.metadata', 'annotations'),
  ),
];
