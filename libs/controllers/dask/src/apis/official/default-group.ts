import type { Draft } from '@tutti/kube';
import { hashOf } from '@tutti/runtime';
import type { ClusterSpec, Group, OfficialCluster } from './kinds.ts';
import { heirMetadata, inherit, labelsOf, RETIRE_FINALIZER } from './metadata.ts';
import { defaultGroupOf } from './translate.ts';

/** The cluster's replicas when they were last looked at. It is written with them, so that no change is lost. */
const COPIED_KEY = 'tutti.operator/cluster-replicas';

/** What the default group should be, or undefined if it is that already. */
export function defaultGroupChange(
  cluster: OfficialCluster,
  { worker }: ClusterSpec,
  stored: Group | undefined,
): Draft<Group> | undefined {
  const { name } = cluster.metadata;
  const asked = String(worker.replicas);
  // The client's scale() and the autoscalers write to the group. One with no record is the upstream operator's.
  const isChanged = (stored?.metadata.annotations?.[COPIED_KEY] ?? asked) !== asked;
  const present: Partial<Group['spec']> = stored?.spec;
  const replicas = (isChanged ? undefined : present?.worker?.replicas) ?? worker.replicas;

  const { labels, annotations } = inherit(cluster, worker.metadata);
  const marks = {
    labels: { ...labels, ...labelsOf(name, 'workergroup') },
    annotations: { ...annotations, [COPIED_KEY]: asked },
  };
  const wanted = {
    metadata: {
      finalizers: [RETIRE_FINALIZER],
      ...heirMetadata(cluster, defaultGroupOf(cluster), marks, stored),
    },
    spec: { cluster: name, worker: { ...worker, replicas } },
  };
  return stored && hashOf(wanted) === hashOf({ metadata: stored.metadata, spec: stored.spec })
    ? undefined
    : wanted;
}
