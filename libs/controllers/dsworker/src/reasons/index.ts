import type { ReasonCatalogue } from '@tutti/runtime';
import { FAULTS, PROGRESS } from './servers.ts';
import { AUTOSCALING, TASKS } from './workers.ts';
import { ALERTS } from './alerts.ts';

export const DSWORKER_REASONS: ReasonCatalogue = {
  intro:
    "`Ready` is true when the object has exactly `replicas` pods, all ready and up to date. If the pod that cannot start belongs to the schema's Job, the message names that Job. While the spec cannot be read, the other conditions are `Unknown` with the reason `InvalidSpec`.",
  groups: [PROGRESS, FAULTS, TASKS, AUTOSCALING, ALERTS],
};
