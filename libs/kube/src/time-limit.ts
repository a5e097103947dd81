/**
 * Ends one request when its time is up or its caller's signal aborts. A `Deadline` would do, but making a signal costs
 * as much as sending the request. Call `release` when the request ends.
 */
export class TimeLimit {
  /** Set once it has ended. */
  reason?: Error;
  private readonly timer: NodeJS.Timeout;
  private readonly followParent = (): void => this.end(this.parent?.reason as Error);
  private listener?: (reason: Error) => void;

  constructor(
    ms: number,
    timeout: () => Error,
    private readonly parent?: AbortSignal,
  ) {
    this.timer = setTimeout(() => this.end(timeout()), ms);
    if (parent?.aborted) this.followParent();
    else parent?.addEventListener('abort', this.followParent);
  }

  /** Replaces the last listener: a request waits for one thing at a time. */
  onEnd(listener: (reason: Error) => void): void {
    this.listener = listener;
    if (this.reason) listener(this.reason);
  }

  /** Stops waiting for `work` at the end. The work itself goes on. */
  wait<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.onEnd(reject);
      work.then(resolve, reject);
    });
  }

  /** Starts the time again. */
  extend(): void {
    this.timer.refresh();
  }

  release(): void {
    clearTimeout(this.timer);
    this.parent?.removeEventListener('abort', this.followParent);
  }

  private end(reason: Error): void {
    this.release();
    this.reason = reason;
    this.listener?.(reason);
  }
}
