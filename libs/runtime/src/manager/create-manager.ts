import { loadClusterAccess } from '@tutti/kube';
import { compose } from './compose.ts';
import { checkOptions, type ManagerOptions } from './manager-options.ts';

const STOP_SIGNALS = ['SIGTERM', 'SIGINT'] as const;

export interface Manager {
  /**
   * Runs the controllers, and settles only when they have stopped. It resolves after a clean stop, and rejects
   * if the manager cannot start or loses its lease. A manager starts once.
   *
   * Aborting `signal` stops it. Without one, SIGTERM and SIGINT do.
   */
  start(signal?: AbortSignal): Promise<void>;
  /** Lets running reconciles finish and releases the lease. It never rejects: `start` reports failures. */
  stop(): Promise<void>;
}

/** Checks the options, reads the kubeconfig and builds the reconcilers. It sends no request. */
export function createManager(options: ManagerOptions): Promise<Manager> {
  return Promise.resolve(options)
    .then(checkOptions)
    .then((checked) => managerOf(compose(checked, loadClusterAccess(checked.kubeconfig))));
}

function managerOf(run: (stop: AbortSignal) => Promise<void>): Manager {
  const stopping = new AbortController();
  let running: Promise<void> | undefined;

  // Once the listeners are gone, another signal ends the process as Node does by default.
  const stop = (): void => {
    for (const name of STOP_SIGNALS) process.off(name, stop);
    stopping.abort();
  };

  return {
    async start(signal) {
      if (running) throw new Error('a manager starts only once: create another');
      if (signal !== undefined && !(signal instanceof AbortSignal))
        throw new TypeError('start takes an AbortSignal, or nothing');
      if (!signal) for (const name of STOP_SIGNALS) process.on(name, stop);
      running = run(signal ? AbortSignal.any([signal, stopping.signal]) : stopping.signal);
      await running.finally(stop);
    },
    async stop() {
      stop();
      await running?.catch(() => undefined);
    },
  };
}
