import { isNotFound, type KubeClient, type Pod, Pods } from '@tutti/kube';
import { inParallel } from '@tutti/runtime';

export const JOB_TRACKING = 'batch.kubernetes.io/job-tracking';

/**
 * Deletes live pods at no cost to their Job's `backoffLimit`. A Job counts only pods that have its finalizer, and
 * takes that off itself before it deletes the pods of a suspended Job. Suspending would not do here: Kueue and JobSet
 * undo it. Record the intent first, since a pod that is left without the finalizer must still go.
 */
export async function deleteMembers(client: KubeClient, pods: readonly Pod[]): Promise<void> {
  await untrack(client, pods);
  await inParallel(pods, ({ metadata }) => client.delete(Pods, metadata));
}

/** Takes the Job's finalizer off. Do so for all before any is deleted, since members fail when they lose a peer. */
export async function untrack(client: KubeClient, pods: readonly Pod[]): Promise<void> {
  await inParallel(pods, async ({ metadata }) => {
    const { finalizers = [], resourceVersion } = metadata;
    if (!finalizers.includes(JOB_TRACKING)) return;
    try {
      // The version keeps this from a pod that has just succeeded, which its Job has yet to count.
      await client.patch(Pods, metadata, {
        metadata: { resourceVersion, finalizers: finalizers.filter((name) => name !== JOB_TRACKING) },
      });
    } catch (error) {
      if (!isNotFound(error)) throw error;
    }
  });
}
