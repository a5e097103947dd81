import { allow, type ControllerDescriptor } from '@tutti/runtime';
import { AUTHOR_RIGHTS } from './api/author-rights.ts';
import { DSAlerts, DSApis, DSMasters, DSWorkers } from './api/kinds.ts';
import { deploymentPermissions, deploymentWatches, DeploymentWorkload } from './deployment/workload.ts';
import { METRICS } from './metrics.ts';
import { disruptionBudgets } from './pod-set/budget.ts';
import { POD_SET_PERMISSIONS, podSetWatches, PodSetWorkload } from './pod-set/workload.ts';
import { serverReconciler } from './reconciler.ts';
import { SCHEMA_PERMISSIONS } from './schema/schema-jobs.ts';
import { ALERT, API, MASTER, WORKER } from './server/servers.ts';
import { SHARED_PERMISSIONS } from './shared-definitions.ts';
import { SharedObjects } from './shared-objects.ts';
import { TAKEOVER } from './takeover.ts';
import { READY_CLASSES } from './reasons/classes.ts';

const KINDS = [DSWorkers, DSMasters, DSApis, DSAlerts];

const workers = serverReconciler('dsworker', WORKER, PodSetWorkload, podSetWatches(WORKER));

export const dsworker: ControllerDescriptor = {
  name: 'dsworker',
  description: "Runs, scales and upgrades Apache DolphinScheduler's workers, masters, API and alert servers.",
  kinds: KINDS,
  reconcilers: [
    workers,
    serverReconciler('dsworker_master', MASTER, PodSetWorkload, podSetWatches(MASTER)),
    serverReconciler('dsworker_api', API, DeploymentWorkload, deploymentWatches(API)),
    serverReconciler('dsworker_alert', ALERT, DeploymentWorkload, deploymentWatches(ALERT)),
  ],
  services: [SharedObjects],
  permissions: [
    // For their finalizers.
    ...KINDS.map((kind) => allow(kind, ['patch'])),
    ...POD_SET_PERMISSIONS,
    ...SHARED_PERMISSIONS,
    ...SCHEMA_PERMISSIONS,
    ...[API, ALERT].flatMap(deploymentPermissions),
  ],
  authorRights: AUTHOR_RIGHTS,
  metrics: METRICS,
  takeover: TAKEOVER,
  features: [disruptionBudgets(workers)],
  readyClasses: READY_CLASSES,
};

export { DSWORKER_REASONS } from './reasons/index.ts';
