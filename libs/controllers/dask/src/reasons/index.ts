import type { ReasonCatalogue } from '@tutti/runtime';
import { GANGS, PROGRESS } from './clusters.ts';
import { SCHEDULER, SPECS, WORKERS } from './faults.ts';
import { JOBS } from './jobs.ts';
import { DRAINS, SETTINGS } from './others.ts';

export const DASK_REASONS: ReasonCatalogue = {
  intro:
    "A cluster's `Ready` is true when `SchedulerReady`, `SchedulerUpToDate` and `WorkersReady` are. Otherwise it repeats the reason of one of them. A DaskJob repeats the reason of its cluster while it waits for it, and the Events about that stay on the cluster. `Cluster` is CHARM's kind, and `DaskCluster` is both the official kind and Domino's.",
  groups: [PROGRESS, GANGS, WORKERS, SCHEDULER, SPECS, JOBS, DRAINS, SETTINGS],
  // A relay that is starting is only mentioned in the message of another reason.
  neverShown: ['RelayStarting'],
};
