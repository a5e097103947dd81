import { Pods } from '@tutti/kube';
import { allow, type ControllerDescriptor } from '@tutti/runtime';
import { ALERT, API } from './common/servers.ts';
import { SHARED_PERMISSIONS } from './common/shared-objects.ts';
import { DSAlerts, DSApis } from './deployment/kinds.ts';
import { alertReconciler, apiReconciler } from './deployment/reconcilers.ts';
import { deploymentPermissions } from './deployment/runner.ts';
import { AUTOSCALER_PERMISSIONS } from './master/autoscaler.ts';
import { DSMasters } from './master/kind.ts';
import { masterReconciler } from './master/reconciler.ts';
import { METRICS } from './metrics.ts';
import { DSWorkers } from './worker/kind.ts';
import { workerReconciler } from './worker/reconciler.ts';

const KINDS = [DSWorkers, DSMasters, DSApis, DSAlerts];

export const dsworker: ControllerDescriptor = {
  name: 'dsworker',
  description: "Runs, scales and upgrades Apache DolphinScheduler's workers, masters, API and alert servers.",
  kinds: KINDS,
  reconcilers: [workerReconciler, masterReconciler, apiReconciler, alertReconciler],
  permissions: [
    // For their finalizers.
    ...KINDS.map((kind) => allow(kind, ['patch'])),
    allow(Pods, ['create', 'patch', 'delete']),
    ...SHARED_PERMISSIONS,
    ...AUTOSCALER_PERMISSIONS,
    ...[API, ALERT].flatMap(deploymentPermissions),
  ],
  metrics: METRICS,
};
