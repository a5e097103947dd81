import type { ServerSpec } from './spec-schema.ts';

export interface RolloutLimits {
  maxSurge: number;
  maxUnavailable: number;
}

/** In pods, rounded as for a Deployment. */
export function rolloutLimits({
  replicas,
  rollout,
}: Pick<ServerSpec, 'replicas' | 'rollout'>): RolloutLimits {
  const pods = (amount: number | string): number =>
    typeof amount === 'number' ? amount : (parseInt(amount, 10) * replicas) / 100;
  const maxSurge = Math.ceil(pods(rollout?.maxSurge ?? 1));
  const maxUnavailable = Math.floor(pods(rollout?.maxUnavailable ?? 0));
  // A small percentage may leave both at zero, and nothing could ever be replaced.
  return { maxSurge, maxUnavailable: maxSurge === 0 ? Math.max(maxUnavailable, 1) : maxUnavailable };
}
