import { isDeepStrictEqual } from 'node:util';
import {
  type Deployment,
  formatTime,
  isDeleting,
  type KubeObject,
  type ObjectKey,
  type Pod,
  Pods,
  ReplicaSets,
  type Resource,
  resourceName,
  type StatefulSet,
  StatefulSets,
} from '@tutti/kube';
import { inParallel } from '../in-parallel.ts';
import type { Entry, Overlay, Target } from './overlay.ts';

/** What a Deployment and a StatefulSet have in common. */
export type Workload = KubeObject & {
  spec?: Partial<Pick<NonNullable<StatefulSet['spec']>, 'replicas' | 'template' | 'updateStrategy'>> &
    Pick<NonNullable<Deployment['spec']>, 'paused'>;
  status?: { observedGeneration?: number; replicas?: number; updatedReplicas?: number };
};

export function isWorkload({ group, kind }: Resource): boolean {
  return group === 'apps' && ['Deployment', 'StatefulSet'].includes(kind);
}

/**
 * The little of Kubernetes' own reactions that a plan needs: the garbage collector, StatefulSets that shrink, and
 * pods that start. Workloads make no pods here.
 */
export class BuiltInControllers {
  /** By namespace, and then by the uid of an owner. */
  private readonly dependents = new Map<string | undefined, Promise<Map<string, Target[]>>>();
  private readonly kinds: Resource[];

  /** `owned` are the kinds that controllers own. */
  constructor(
    private readonly overlay: Overlay,
    owned: readonly Resource[],
  ) {
    this.kinds = [
      ...new Map([...owned, ReplicaSets, Pods].map((kind) => [resourceName(kind), kind])).values(),
    ];
  }

  /** Stores a write, and what Kubernetes would make of it. */
  async store(entry: Entry, object: KubeObject): Promise<void> {
    const { resource, after: previous } = entry;
    if (
      isDeleting(object) &&
      !object.metadata.finalizers?.length &&
      !object.metadata.deletionGracePeriodSeconds
    )
      return this.delete(entry, {}, object);
    if (previous && isWorkload(resource)) return this.storeWorkload(entry, previous, object);
    this.overlay.put(entry, !previous && resource.kind === Pods.kind ? started(object as Pod) : object);
  }

  async delete(
    entry: Entry,
    { orphan, cause }: { orphan?: boolean; cause?: Entry },
    object = entry.after,
  ): Promise<void> {
    if (!object) return;
    const { metadata } = object;
    entry.cause ??= cause;
    if (metadata.finalizers?.length) {
      const deletionTimestamp = formatTime(new Date());
      if (!isDeleting(object))
        this.overlay.put(entry, { ...object, metadata: { ...metadata, deletionTimestamp } });
      return;
    }
    this.overlay.put(entry, undefined);
    if (orphan || entry.resource.kind === Pods.kind) return;
    const gone = new Set(
      this.overlay.all().flatMap(({ before, after }) => (after ? [] : before?.metadata.uid)),
    );
    for (const dependent of await this.dependentsOf(object))
      if (dependent.after?.metadata.ownerReferences?.every(({ uid }) => gone.has(uid)))
        await this.delete(dependent, { cause: entry.cause ?? entry });
  }

  /** The cluster's pods that belong to an object, directly or through ReplicaSets. */
  async podsOf(owner: KubeObject): Promise<Entry<Pod>[]> {
    const pods: Entry<Pod>[] = [];
    for (const entry of await this.dependentsOf(owner)) {
      if (entry.resource.kind === Pods.kind) pods.push(entry as Entry<Pod>);
      else if (entry.resource.kind === ReplicaSets.kind && entry.before)
        pods.push(...(await this.podsOf(entry.before)));
    }
    return pods;
  }

  private async storeWorkload(entry: Entry, previous: Workload, next: Workload): Promise<void> {
    entry.rollsOut ||= rollsOut(previous, next);
    const status = { ...next.status };
    if (status.observedGeneration === previous.metadata.generation)
      status.observedGeneration = next.metadata.generation;
    const size = next.spec?.replicas ?? 1;
    const shrinks = entry.resource.kind === StatefulSets.kind && size < (previous.spec?.replicas ?? 1);
    if (shrinks) status.replicas = Math.min(status.replicas ?? 0, size);
    this.overlay.put(entry, { ...next, status } as Workload);
    if (!shrinks) return;
    for (const pod of await this.podsOf(next))
      if (Number(/\d+$/.exec(pod.key.name)?.[0]) >= size) await this.delete(pod, { cause: entry });
  }

  private async dependentsOf({ metadata: { namespace, uid } }: KubeObject): Promise<Entry[]> {
    const index = this.dependents.get(namespace) ?? this.indexOwners(namespace);
    this.dependents.set(namespace, index);
    const listed = await inParallel((await index).get(uid) ?? [], ({ resource, key }) =>
      this.overlay.entryOf(resource, key),
    );
    // The plan may have adopted or released some since they were listed.
    return [...new Set([...listed, ...this.overlay.all()])].filter(({ after }) =>
      after?.metadata.ownerReferences?.some((owner) => owner.uid === uid),
    );
  }

  private async indexOwners(namespace: string | undefined): Promise<Map<string, Target[]>> {
    const index = new Map<string, Target[]>();
    const kinds = this.kinds.filter(({ namespaced }) => namespaced || !namespace);
    await inParallel(kinds, (resource) =>
      this.overlay.list(resource, { namespace, metadataOnly: true }, ({ metadata }) => {
        const key: ObjectKey = { namespace: metadata.namespace, name: metadata.name };
        for (const { uid } of metadata.ownerReferences ?? []) {
          const siblings = index.get(uid) ?? [];
          siblings.push({ resource, key });
          index.set(uid, siblings);
        }
      }),
    );
    return index;
  }
}

function rollsOut(previous: Workload, next: Workload): boolean {
  const isHeld = ({ spec }: Workload): boolean =>
    spec?.updateStrategy?.type === 'OnDelete' || spec?.paused === true;
  if (isHeld(next)) return false;
  const { replicas = 0, updatedReplicas = 0 } = previous.status ?? {};
  return (
    !isDeepStrictEqual(previous.spec?.template, next.spec?.template) ||
    (isHeld(previous) && updatedReplicas < replicas)
  );
}

/** A rollout removes an old pod only once a new one is Ready. */
function started(pod: Pod): Pod {
  if (pod.spec.schedulingGates?.length) return { ...pod, status: { phase: 'Pending' } };
  const now = pod.metadata.creationTimestamp;
  const containerStatuses = pod.spec.containers.map(({ name, image = '' }) => ({
    ...{ name, image, imageID: '', restartCount: 0, ready: true, started: true },
    state: { running: { startedAt: now } },
  }));
  const conditions = [{ type: 'Ready', status: 'True', lastTransitionTime: now }];
  return { ...pod, status: { phase: 'Running', startTime: now, conditions, containerStatuses } };
}
