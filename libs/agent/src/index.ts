export type { HostOptions } from './commands/context.ts';
export { hostExecutor } from './commands/executor.ts';
export * from './journal.ts';
export * from './loop.ts';
export * from './protocol.ts';
