import { type KubeClient, isConflict, isInvalid, isNotFound, type Labels, type Pod, Pods } from '@tutti/kube';

export const GATE = 'tutti.operator/gang';

export function isGated({ spec }: Pod): boolean {
  return spec.schedulingGates?.some(({ name }) => name === GATE) ?? false;
}

export function otherGatesOf({ spec }: Pod): string[] {
  return (spec.schedulingGates ?? []).map(({ name }) => name).filter((name) => name !== GATE);
}

/**
 * A member with another controller's gate keeps ours too. Its gang may have gone by the time that gate does, as when
 * Kueue evicts a StatefulSet, and it must then queue again.
 */
export function hasOnlyOurGate(pod: Pod): boolean {
  return isGated(pod) && otherGatesOf(pod).length === 0;
}

/** By name, so that other gates stay, and their owners' writes do not conflict with ours. */
export async function removeGate(
  client: KubeClient,
  { metadata }: Pod,
  nodeSelector: Labels = {},
): Promise<void> {
  try {
    const schedulingGates = [{ name: GATE, $patch: 'delete' }];
    await client.strategicMerge(Pods, metadata, {
      metadata: { uid: metadata.uid },
      spec: { schedulingGates, ...(Object.keys(nodeSelector).length > 0 && { nodeSelector }) },
    });
  } catch (error) {
    const wasReplaced = (isInvalid(error) || isConflict(error)) && /\buid\b/i.test((error as Error).message);
    if (!isNotFound(error) && !wasReplaced) throw error;
  }
}
