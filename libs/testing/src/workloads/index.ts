// Stand-ins for what would run inside pods and on nodes.
export * from './dask.ts';
/** `cluster.agents`: `journal`, `liveNodes`, `hold`, `failNext`, `kill`. */
export type { SimulatedAgents } from './agents.ts';
export type { JournalEntry } from './pretend-executor.ts';
