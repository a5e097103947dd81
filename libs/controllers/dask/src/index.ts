import type { ControllerDescriptor } from '@tutti/runtime';
import { charmApi } from './apis/charm/feature.ts';
import { dominoApi, istio } from './apis/domino/feature.ts';
import { officialApi } from './apis/official/feature.ts';
import { disruptionBudgets } from './engine/drains/budgets.ts';
import { RetirementMetrics } from './engine/metrics.ts';
import { podMonitor, scrapeAnnotations } from './engine/scraping.ts';
import { SchedulerSessions } from './engine/scheduler/session.ts';
import { TAKEOVER } from './takeover.ts';
import { READY_CLASSES } from './reasons/classes.ts';

export { GANG_REASONS } from './engine/gang.ts';

export const dask: ControllerDescriptor = {
  name: 'dask',
  description: 'Runs Dask clusters, and scales and rolls their workers without losing results.',
  kinds: [],
  reconcilers: [],
  permissions: [],
  services: [SchedulerSessions, RetirementMetrics],
  takeover: TAKEOVER,
  features: [charmApi, disruptionBudgets, dominoApi, istio, officialApi, podMonitor, scrapeAnnotations],
  readyClasses: READY_CLASSES,
};

export { DASK_REASONS } from './reasons/index.ts';
