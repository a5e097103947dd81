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
 * A signal that aborts with its parent or after a time. Call `release` when the work ends.
 * `AbortSignal.any` is no substitute: on Node 20 it leaks into a long-lived parent.
 */
export class Deadline {
  private readonly controller = new AbortController();
  private readonly timer: NodeJS.Timeout;
  private readonly followParent = (): void => this.abort(this.parent?.reason);
  readonly signal = this.controller.signal;

  constructor(
    ms: number,
    reason: () => Error,
    private readonly parent?: AbortSignal,
  ) {
    this.timer = setTimeout(() => this.abort(reason()), ms);
    if (parent?.aborted) this.followParent();
    else parent?.addEventListener('abort', this.followParent, { once: true });
  }

  /** Starts the time again. */
  extend(): void {
    this.timer.refresh();
  }

  abort(reason: unknown): void {
    this.controller.abort(reason);
  }

  release(): void {
    clearTimeout(this.timer);
    this.parent?.removeEventListener('abort', this.followParent);
  }
}
