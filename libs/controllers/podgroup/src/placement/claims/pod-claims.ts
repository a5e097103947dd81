import type { Pod, PodSpec, Volume } from '@tutti/kube';

export type VolumeClaimTemplate = NonNullable<NonNullable<Volume['ephemeral']>['volumeClaimTemplate']>;
export type PodResourceClaim = NonNullable<PodSpec['resourceClaims']>[number];

/** The claims that a pod names, all in its own namespace. */
export interface PodClaims {
  /** The names of its PersistentVolumeClaims, those of its ephemeral volumes among them. */
  volumes: readonly string[];
  /** By claim name. Only while the pod has no node, since its claims exist by then. */
  ephemeral?: Readonly<Record<string, VolumeClaimTemplate>>;
  devices?: readonly PodResourceClaim[];
}

/** Undefined for a pod that has none, as most do. */
export function claimsOf({ metadata, spec }: Pod): PodClaims | undefined {
  const volumes: string[] = [];
  let ephemeral: PodClaims['ephemeral'];
  for (const { name, persistentVolumeClaim, ephemeral: source } of spec.volumes ?? []) {
    if (persistentVolumeClaim) volumes.push(persistentVolumeClaim.claimName);
    if (!source?.volumeClaimTemplate) continue;
    const claim = `${metadata.name}-${name}`;
    volumes.push(claim);
    if (!spec.nodeName) ephemeral = { ...ephemeral, [claim]: source.volumeClaimTemplate };
  }
  const devices = spec.resourceClaims?.length ? spec.resourceClaims : undefined;
  if (volumes.length === 0 && !devices) return undefined;
  return { volumes, ...(ephemeral && { ephemeral }), ...(devices && { devices }) };
}
