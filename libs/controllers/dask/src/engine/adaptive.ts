import type { Adaptive } from './model.ts';

const DEFAULT_COOLDOWN_SECONDS = 15;

export interface Claimant {
  adaptive: Adaptive;
  /** Worker processes in one pod. */
  workersPerPod: number;
}

function clamp(replicas: number, { minimum, maximum }: Adaptive): number {
  return Math.max(Math.min(replicas, maximum), minimum);
}

/** Pods for each adaptive group, to run so many workers: first every minimum, then the groups in order. */
export function share(workers: number, claimants: readonly Claimant[]): number[] {
  let left = claimants.reduce((sum, each) => sum - each.adaptive.minimum * each.workersPerPod, workers);
  return claimants.map(({ adaptive, workersPerPod }) => {
    const pods = clamp(adaptive.minimum + Math.ceil(left / workersPerPod), adaptive);
    left -= (pods - adaptive.minimum) * workersPerPod;
    return pods;
  });
}

/** Follows a rise at once, and a fall only as far as it has lasted for the whole cooldown. */
export class Cooldown {
  private low?: { since: number; peak: number };

  /** `wanted` is absent when it is not known, which proves no fall. */
  next(replicas: number, wanted: number | undefined, adaptive: Adaptive, now: number): number {
    const current = clamp(replicas, adaptive);
    if (wanted === undefined || wanted >= current) {
      this.low = undefined;
      return wanted ?? current;
    }
    if (!this.low || this.low.peak >= current) this.low = { since: now, peak: wanted };
    this.low.peak = Math.max(this.low.peak, wanted);
    const { cooldownSeconds = DEFAULT_COOLDOWN_SECONDS } = adaptive;
    return now - this.low.since >= cooldownSeconds * 1000 ? this.low.peak : current;
  }
}
