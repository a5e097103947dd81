import { isDeleting, type Pod } from '@tutti/kube';
import { isPodFinished } from './pod-state.ts';

/** A pod that ends sooner keeps its place until then, or a template that cannot run would be a hot loop. */
const MIN_LIFETIME_MS = 5_000;

export interface DeadPods {
  /** To delete now. */
  expired: Pod[];
  /** To count as unavailable members for now. */
  held: Pod[];
  /** When the first held one expires. */
  requeueAfterMs?: number;
}

export function deadPods(pods: readonly Pod[], nowMs: number): DeadPods {
  const dead: DeadPods = { expired: [], held: [] };
  for (const pod of pods.filter((candidate) => isPodFinished(candidate) && !isDeleting(candidate))) {
    const wait = Date.parse(pod.metadata.creationTimestamp) + MIN_LIFETIME_MS - nowMs;
    // A far longer wait only shows that the clocks disagree.
    const held = wait > 0 && wait <= 2 * MIN_LIFETIME_MS;
    dead[held ? 'held' : 'expired'].push(pod);
    if (held) dead.requeueAfterMs = Math.min(dead.requeueAfterMs ?? wait, wait);
  }
  return dead;
}
