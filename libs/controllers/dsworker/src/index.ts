import { Pods } from '@tutti/kube';
import { allow, type ControllerDescriptor, owns } from '@tutti/runtime';
import { SHARED_PERMISSIONS, SHARED_WATCHES } from './common/shared-objects.ts';
import { DSWorkers } from './worker/kind.ts';
import { isWorkerPod, workersToAdopt } from './worker/membership.ts';
import { workerMetrics } from './worker/metrics.ts';
import { WorkerReconciler } from './worker/reconciler.ts';

export const dsworker: ControllerDescriptor = {
  name: 'dsworker',
  description: 'Runs, scales and upgrades Apache DolphinScheduler workers.',
  kinds: [DSWorkers],
  reconcilers: [
    {
      name: 'dsworker',
      for: DSWorkers,
      watches: [owns(Pods, { keep: isWorkerPod, wakes: workersToAdopt }), ...SHARED_WATCHES],
      reconciler: WorkerReconciler,
    },
  ],
  permissions: [
    allow(DSWorkers, ['patch']),
    allow(Pods, ['create', 'patch', 'delete']),
    ...SHARED_PERMISSIONS,
  ],
  metrics: [workerMetrics],
};
