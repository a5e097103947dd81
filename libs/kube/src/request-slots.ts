/**
 * Lets only so many requests start at once. Each one beyond would open a connection, and a handshake costs both
 * sides more than a dozen requests. A slow request gives its slot up, so that it cannot hold back the rest.
 */
export class RequestSlots {
  private readonly waiting = new Set<() => void>();

  constructor(
    private free: number,
    private readonly slowMs: number,
  ) {}

  /** In order of arrival. Call the result when the request has ended. */
  async take(signal?: AbortSignal): Promise<() => void> {
    signal?.throwIfAborted();
    if (this.free > 0) this.free--;
    else await this.turn(signal);
    let held = true;
    const release = (): void => {
      if (!held) return;
      held = false;
      clearTimeout(slow);
      const [next] = this.waiting;
      if (next) next();
      else this.free++;
    };
    const slow = setTimeout(release, this.slowMs);
    return release;
  }

  private turn(signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        this.waiting.delete(leave);
        signal?.removeEventListener('abort', giveUp);
        resolve();
      };
      const giveUp = (): void => {
        this.waiting.delete(leave);
        reject(signal?.reason as Error);
      };
      this.waiting.add(leave);
      signal?.addEventListener('abort', giveUp, { once: true });
    });
  }
}
