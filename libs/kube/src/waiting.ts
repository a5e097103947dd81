/** Resolves after `ms`, or rejects with the signal's reason as soon as it aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  let timer: NodeJS.Timeout;
  const elapsed = new Promise<void>((resolve) => (timer = setTimeout(resolve, ms)));
  return abortable(elapsed, signal).finally(() => clearTimeout(timer));
}

/** Stops waiting for `work` when the signal aborts. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason as Error);
    if (signal.aborted) abort();
    else signal.addEventListener('abort', abort, { once: true });
    void work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/**
 * Aborts after a time, or when its parent does. Call `release` when the work ends.
 * `AbortSignal.any` is no substitute: on Node 20 it leaks into a long-lived parent.
 */
export class Deadline {
  /** Set once it has aborted. */
  reason?: Error;
  private readonly timer: NodeJS.Timeout;
  private readonly followParent = (): void => this.abort(this.parent?.reason);
  private controller?: AbortController;
  private listener?: (reason: Error) => void;

  constructor(
    ms: number,
    reason: () => Error,
    private readonly parent?: AbortSignal,
  ) {
    this.timer = setTimeout(() => this.abort(reason()), ms);
    if (parent?.aborted) this.followParent();
    else parent?.addEventListener('abort', this.followParent);
  }

  /** Made on first use, because a signal costs too much CPU time to make one for every request. */
  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.reason) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  /** A cheaper way to listen than `signal`, for work that waits for one thing at a time. Replaces the last listener. */
  onAbort(listener: (reason: Error) => void): void {
    this.listener = listener;
    if (this.reason) listener(this.reason);
  }

  /** Starts the time again. */
  extend(): void {
    this.timer.refresh();
  }

  /** Only the first reason counts. */
  abort(reason: unknown): void {
    if (this.reason) return;
    this.release();
    this.reason = reason as Error;
    this.controller?.abort(reason);
    this.listener?.(this.reason);
  }

  release(): void {
    clearTimeout(this.timer);
    this.parent?.removeEventListener('abort', this.followParent);
  }
}
