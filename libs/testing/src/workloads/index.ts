// Stand-ins for what would run inside pods and on nodes.
export * from './dask.ts';
export * from './dolphinscheduler.ts';
/** `cluster.agents`: `journal`, `hold`, `failNext`, `kill`. */
export type { SimulatedAgents } from './agents.ts';
export type { JournalEntry } from './pretend-executor.ts';
