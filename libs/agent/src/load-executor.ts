import type { HostOptions } from './commands/context.ts';
import type { Executor } from './loop.ts';

/** The commands and their libraries load only here, because the manager imports this package for the protocol. */
export async function loadHostExecutor(options: HostOptions): Promise<Executor> {
  const { hostExecutor } = await import('./commands/executor.ts');
  return hostExecutor(options);
}
