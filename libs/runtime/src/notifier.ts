import { abortable } from '@tutti/kube';

/** Lets callers wait for a condition on state whose owner says when it has changed. */
export class Notifier {
  private readonly waiters = new Set<() => void>();

  notify(): void {
    for (const check of this.waiters) check();
  }

  async until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    if (condition()) return;
    let check = (): void => undefined;
    const met = new Promise<void>((resolve) => {
      check = () => {
        if (condition()) resolve();
      };
    });
    this.waiters.add(check);
    await abortable(met, signal).finally(() => this.waiters.delete(check));
  }

  /** Like `until`, but gives up after `ms`. Returns whether the condition held. */
  async within(ms: number, condition: () => boolean, signal?: AbortSignal): Promise<boolean> {
    let [late, held] = [false, false];
    const timer = setTimeout(() => {
      late = true;
      this.notify();
    }, ms);
    await this.until(() => (held ||= condition()) || late, signal).finally(() => clearTimeout(timer));
    return held;
  }
}
