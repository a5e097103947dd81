import { isNotFound, type KubeClient, type Pod, Pods } from '@tutti/kube';

export const JOB_TRACKING = 'batch.kubernetes.io/job-tracking';

/**
 * Deletes a live pod at no cost to its Job's `backoffLimit`. A Job counts only pods that have its finalizer, and
 * takes that off itself before it deletes the pods of a suspended Job. Suspending would not do here: Kueue and JobSet
 * undo it. Record the intent first, since a pod that is left without the finalizer must still go.
 */
export async function deleteMember(client: KubeClient, { metadata }: Pod): Promise<void> {
  const { finalizers = [], resourceVersion } = metadata;
  try {
    // The version keeps this from a pod that has just succeeded, which its Job has yet to count.
    if (finalizers.includes(JOB_TRACKING))
      await client.patch(Pods, metadata, {
        metadata: { resourceVersion, finalizers: finalizers.filter((name) => name !== JOB_TRACKING) },
      });
    await client.delete(Pods, metadata);
  } catch (error) {
    if (!isNotFound(error)) throw error;
  }
}
