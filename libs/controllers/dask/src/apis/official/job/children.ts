import type { Draft, Pod } from '@tutti/kube';
import { controllerReference, hashOf } from '@tutti/runtime';
import { isEdited } from '../../../engine/child-metadata.ts';
import { REVISION_KEY } from '../../../engine/model.ts';
import type { DaskJob, JobSpec, OfficialCluster } from '../kinds.ts';
import { CLUSTER_LABEL, heirMetadata, inherit, labelsOf, podMetadata } from '../metadata.ts';
import { addressVariable, withEnv } from '../translate.ts';

/** A runner is born with it and loses it once the status names it, so that none can run and vanish unseen. */
export const UNRECORDED = 'tutti.operator/unrecorded-runner';

/** Each try has a name of its own, so that none is made twice and a failed one's log stays. */
export function runnerNameOf({ metadata, status }: DaskJob): string {
  return `${metadata.name}-runner${status?.retries ? `-${status.retries}` : ''}`;
}

export function runnerOf(job: DaskJob, spec: JobSpec): Draft<Pod> {
  const { name, namespace } = job.metadata;
  return {
    metadata: {
      ...podMetadata(inherit(job, spec.job.metadata), labelsOf(name, 'job-runner')),
      name: runnerNameOf(job),
      namespace,
      ownerReferences: [controllerReference(job)],
      finalizers: [UNRECORDED],
    },
    spec: withEnv(spec.job.spec, [addressVariable(job, spec.cluster.spec)]),
  };
}

/**
 * What the job's cluster should be, or undefined if it is that already. Its spec is written only after an
 * edit to the job, so it can be scaled like any other.
 */
export function clusterChange(
  job: DaskJob,
  { cluster }: JobSpec,
  stored: OfficialCluster | undefined,
): Draft<OfficialCluster> | undefined {
  const { name } = job.metadata;
  const revision = hashOf(cluster.spec);
  const { labels, annotations } = inherit(job, cluster.metadata);
  const marks = {
    labels: { ...labels, [CLUSTER_LABEL]: name },
    annotations: { ...annotations, [REVISION_KEY]: revision },
  };
  const metadata = heirMetadata(job, name, marks, stored);
  if (!stored || isEdited(stored, revision)) return { metadata, spec: cluster.spec };
  return hashOf(metadata) === hashOf(stored.metadata) ? undefined : { metadata, spec: stored.spec };
}
