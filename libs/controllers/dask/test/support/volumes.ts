import { isNotFound, type PersistentVolumeClaim, PersistentVolumeClaims, type Resource } from '@tutti/kube';
import { follow, type TestCluster } from '@tutti/testing';

const PersistentVolumes: Resource = {
  group: '',
  version: 'v1',
  kind: 'PersistentVolume',
  plural: 'persistentvolumes',
  namespaced: false,
};

/** Stands in for a provisioner: a pod is scheduled only once its claims are bound. Nothing is mounted. */
export function bindClaims(cluster: TestCluster): void {
  const { client } = cluster;
  const bindings = new Map<string, Promise<void>>();
  const bind = async ({ metadata, spec }: PersistentVolumeClaim): Promise<void> => {
    const volume = {
      metadata: { name: metadata.uid },
      spec: {
        accessModes: spec?.accessModes,
        capacity: spec?.resources?.requests,
        csi: { driver: 'simulated', volumeHandle: metadata.uid },
      },
    };
    await client.create(PersistentVolumes, volume);
    try {
      await client.patch(PersistentVolumeClaims, metadata, {
        metadata: { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } },
        spec: { volumeName: metadata.uid },
      });
    } catch (error) {
      if (!isNotFound(error)) throw error;
    }
  };
  const stop = follow(client, PersistentVolumeClaims, {
    changed: (claim) => {
      if (!bindings.has(claim.metadata.uid)) bindings.set(claim.metadata.uid, bind(claim));
    },
  });
  cluster.onStop(async () => {
    await stop();
    await Promise.all(bindings.values());
  });
}
