import { KubeError } from '@tutti/kube';
import { createLogger, FatalError, type Logger } from '@tutti/runtime';
import type { Flags } from './flags.ts';

/** The process's logger, which also has the last word on an uncaught error. */
export function startLogging({ logLevel, logFormat }: Pick<Flags, 'logLevel' | 'logFormat'>): Logger {
  const log = createLogger({ level: logLevel, format: logFormat });
  process.on('uncaughtException', (error) => fail(log, error));
  return log;
}

export function stopSignal(log: Logger): AbortSignal {
  const stop = new AbortController();
  for (const name of ['SIGTERM', 'SIGINT']) {
    process.on(name, () => {
      if (stop.signal.aborted)
        fail(log, new FatalError(`a second ${name} ended the process before it had drained`));
      stop.abort(new FatalError(`received ${name}`));
    });
  }
  return stop.signal;
}

export function fail(log: Logger, error: unknown): never {
  if (error instanceof FatalError || error instanceof KubeError) log.error(error.message);
  else log.error({ err: error }, 'Tutti failed on a bug; please report it');
  process.exit(1);
}
