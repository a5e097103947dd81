import { sleep } from './waiting.ts';

/** A token bucket that serves callers in order of arrival. */
export class RateLimiter {
  private tokens: number;
  private refilledAt = performance.now();

  constructor(
    private readonly perSecond: number,
    private readonly burst: number,
  ) {
    this.tokens = burst;
  }

  /** Takes a token if one is free now. */
  tryTake(): boolean {
    this.refill();
    if (this.tokens < 1) return false;
    this.tokens -= 1;
    return true;
  }

  /** Waits for a token. A caller that gives up returns its own. */
  async take(signal?: AbortSignal): Promise<void> {
    if (this.tryTake()) return;
    this.tokens -= 1;
    try {
      await sleep((-this.tokens / this.perSecond) * 1000, signal);
    } catch (error) {
      this.tokens += 1;
      throw error;
    }
  }

  private refill(): void {
    const now = performance.now();
    this.tokens = Math.min(this.burst, this.tokens + ((now - this.refilledAt) / 1000) * this.perSecond);
    this.refilledAt = now;
  }
}
