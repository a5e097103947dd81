import { isConflict, isNotFound, type Pod, Pods, resourcePath } from '@tutti/kube';
import { follow, type TestCluster } from '@tutti/testing';

/** No volume is ever bound here, so the scheduler would leave a pod with a claim Pending. This places it. */
export function placePodsWithClaims(cluster: TestCluster): void {
  const { client } = cluster;
  const placed = new Map<string, Promise<void>>();
  const place = async ({ metadata }: Pod): Promise<void> => {
    const body = { metadata: { name: metadata.name, uid: metadata.uid }, target: { name: 'node-1' } };
    try {
      await client.request({ method: 'POST', path: resourcePath(Pods, metadata, 'binding'), body });
    } catch (error) {
      if (!isNotFound(error) && !isConflict(error)) throw error;
    }
  };
  const stop = follow(client, Pods, {
    changed: (pod) => {
      const hasClaim = pod.spec.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim);
      if (hasClaim && !placed.has(pod.metadata.uid)) placed.set(pod.metadata.uid, place(pod));
    },
  });
  cluster.onStop(async () => {
    await stop();
    await Promise.all(placed.values());
  });
}
