// Stand-ins for what would run inside pods and on nodes.
export * from './dask.ts';
export { type JournalEntry, SimulatedTaskRunner } from './task-runner.ts';
