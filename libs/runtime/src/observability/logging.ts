import { destination, type Logger, pino, stdTimeFunctions } from 'pino';
import { build as prettyStream } from 'pino-pretty';
import type { InjectionToken } from 'tsyringe';

export type { Logger };
export const LOGGER: InjectionToken<Logger> = Symbol('Logger');

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;
export const DEFAULT_LOG_LEVEL = 'info';
export const LOG_FORMATS = ['json', 'text'] as const;

export interface LogOptions {
  level?: (typeof LOG_LEVELS)[number];
  /** When absent: text on a terminal, otherwise json. */
  format?: (typeof LOG_FORMATS)[number];
}

const STDERR = 2;

/** Writes to standard error, and at once, so that the last line before an exit is never lost. */
export function createLogger({
  level = DEFAULT_LOG_LEVEL,
  format = process.stderr.isTTY ? 'text' : 'json',
}: LogOptions = {}): Logger {
  const stream =
    format === 'text'
      ? prettyStream({ destination: STDERR, sync: true, singleLine: true, colorize: process.stderr.isTTY })
      : destination({ dest: STDERR, sync: true });
  return pino(
    {
      level,
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (name) => ({ level: name }) },
    },
    stream,
  );
}
