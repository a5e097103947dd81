// Gives back a held pod whose controller cannot be suspended. Deleting it outright would not do: its controller hears
// of that first, and takes the quota again. So the pod first leaves its controller, whose replacement is refused while
// the pod still uses the quota. The controller backs off, and does not hear of the deletion that follows.
import { Jobs, type KubeClient, type ObjectKey, type Pod, Pods } from '@tutti/kube';
import { type Cache, type Index, isPodLive, refersTo } from '@tutti/runtime';
import { JOB_TRACKING } from '../admission/delete-members.ts';
import { isGated } from '../admission/gate.ts';
import { APIS, groupId, indexByGroup, type PodGroupApi } from '../apis.ts';

/** Kueue's webhook refuses a patch that takes its labels off a pod. */
const KUEUE_PREFIX = 'kueue.x-k8s.io/';

/** How long its controller takes to try and back off. A Job tries a second later, and again after its own status. */
export function detachedMs({ metadata }: Pod): number {
  return metadata.ownerReferences?.some((owner) => refersTo(owner, Jobs)) ? 3_500 : 1_500;
}

/** A detached pod's label. It names the group whose reconcile deletes the pod, also after a restart. */
export function givenBackLabel({ name }: PodGroupApi): string {
  return `tutti.operator/given-back-by-${name}`;
}

export function giverOf(api: PodGroupApi, { metadata }: Pod): ObjectKey | undefined {
  const name = metadata.labels?.[givenBackLabel(api)];
  return name ? { namespace: metadata.namespace, name } : undefined;
}

const byGiver: Index<Pod> = indexByGroup(giverOf);

export function detachedPodsOf(pods: Cache<Pod>, api: PodGroupApi, group: ObjectKey): Pod[] {
  return pods.lookup(byGiver, groupId(api, group)).filter((pod) => isPodLive(pod) && isGated(pod));
}

/** One patch, which fails if the pod has changed, as by a release. It keeps its owners, for the garbage collector. */
export async function detach(
  client: KubeClient,
  { metadata }: Pod,
  api: PodGroupApi,
  group: string,
): Promise<void> {
  const { resourceVersion, labels = {}, ownerReferences = [], finalizers = [] } = metadata;
  // A Job counts no failure for a pod without its finalizer.
  const others = finalizers.filter((name) => name !== JOB_TRACKING);
  // Whoever has to remove another finalizer, as Kueue does, finds the pod by its labels or its controller.
  const leavesOnlyGroup = others.length > 0;
  const dropped = leavesOnlyGroup
    ? APIS.map(({ label }) => label)
    : Object.keys(labels).filter((key) => !key.startsWith(KUEUE_PREFIX));
  await client.patch(Pods, metadata, {
    metadata: {
      resourceVersion,
      labels: {
        ...Object.fromEntries(dropped.map((key) => [key, null])),
        [givenBackLabel(api)]: group,
      },
      ownerReferences: leavesOnlyGroup
        ? undefined
        : ownerReferences.map((owner) => ({ ...owner, controller: false })),
      finalizers: others,
    },
  });
}
