import { type ControllerDescriptor, createManager, OptionsError } from '@tutti/runtime';
import type { Flags } from './flags.ts';
import { managerOptions } from './manager-options.ts';
import { fail, startLogging, stopSignal } from './process.ts';
import { VERSION } from './version.ts';

/** Runs until a signal or a fatal error, and then ends the process. */
export async function runManager(known: readonly ControllerDescriptor[], flags: Flags): Promise<never> {
  const logger = startLogging(flags);
  try {
    const manager = await createManager({ ...managerOptions(known, flags), logger, version: VERSION });
    await manager.start(stopSignal(logger));
  } catch (error) {
    if (error instanceof OptionsError) throw error;
    fail(logger, error);
  }
  // A reconciler that ignored its cancellation must not keep the pod from ending.
  process.exit(0);
}
