import type { ReasonGroup } from '@tutti/runtime';

export const PROGRESS: ReasonGroup = {
  title: 'Starting, scaling and editing a cluster',
  entries: [
    {
      reasons: ['Running'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady'],
      meaning:
        "The scheduler and all workers are ready. On a DaskJob, the runner is running too. On a DaskAutoscaler, the worker group follows the scheduler's target.",
      action: 'Nothing.',
    },
    {
      reasons: ['SchedulerStarting'],
      on: ['Ready', 'SchedulerReady'],
      meaning:
        "The scheduler's pod is not Ready yet. Until it is, a DaskAutoscaler applies only its minimum and maximum.",
      action: 'Wait. The reason changes if the pod has a fault.',
    },
    {
      reasons: ['WorkersStarting'],
      on: ['Ready', 'WorkersReady'],
      meaning: 'Fewer workers are Ready than the spec asks for.',
      action: 'Wait. The reason changes if a pod has a fault.',
    },
    {
      reasons: ['Retiring'],
      on: ['Ready', 'WorkersReady'],
      meaning:
        'Workers are finishing their tasks and handing over their results before [they are removed](../controllers/dask-scaling.md#scaling-down). The message names the pod that Tutti waits for.',
      action: "Wait. To limit the wait, set the workers' `forceRemovalAfterSeconds`.",
    },
    {
      reasons: ['RollingOut'],
      on: ['Ready', 'WorkersReady'],
      meaning: 'Tutti is replacing the workers after an edit of their template, and keeps their results.',
      action: 'Wait.',
    },
    {
      reasons: ['LeavingNodes'],
      on: ['Ready', 'WorkersReady'],
      meaning:
        'Tutti is moving workers off [nodes that are being drained or removed](../controllers/dask-drains.md).',
      action: 'Wait, and make sure that other nodes have room for the workers.',
    },
    {
      reasons: ['SchedulerEditWaiting'],
      on: ['Ready', 'SchedulerUpToDate', 'Event'],
      meaning:
        'An edit needs a new scheduler pod, and the present one has tasks or results, or cannot say whether it has. [The edit waits](../controllers/dask-edits.md#the-scheduler) until it has none.',
      action:
        'Wait, or revert the edit. To replace the scheduler now and lose its tasks and results, run the `kubectl annotate` command in the message.',
    },
    {
      reasons: ['WaitingForScheduler'],
      on: ['Ready', 'WorkersReady'],
      meaning: 'The workers have an edit that Tutti applies only after it has replaced the scheduler.',
      action: "See the cluster's condition `SchedulerUpToDate`.",
    },
    {
      reasons: ['Deleting'],
      on: ['Ready'],
      kinds: ['DaskCluster'],
      meaning: "Domino's cluster is being deleted.",
      action: 'Wait.',
    },
    {
      reasons: ['UpToDate'],
      on: ['SchedulerUpToDate'],
      class: 'info',
      meaning: 'No edit is waiting for the scheduler.',
      action: 'Nothing.',
    },
    {
      reasons: ['ReplacingScheduler'],
      on: ['Event'],
      class: 'info',
      meaning:
        "Tutti is replacing the scheduler's pod after an edit. The Event is a Warning if you asked for that while the scheduler may have had work.",
      action: 'Reconnect your clients. After a Warning, submit the work again.',
    },
    {
      reasons: ['RetiringWorkers'],
      on: ['Event'],
      class: 'info',
      meaning: 'Tutti has chosen the named workers for removal.',
      action: 'Nothing.',
    },
    {
      reasons: ['Adapted'],
      on: ['Event'],
      class: 'info',
      meaning:
        '[Adaptive scaling](../controllers/dask-scaling.md#adaptive-scaling) has changed the number of workers.',
      action: 'Nothing.',
    },
    {
      reasons: ['IdleTimeout'],
      on: ['Event'],
      kinds: ['DaskCluster'],
      class: 'info',
      meaning: 'Tutti has deleted the cluster, because it had no task for longer than `spec.idleTimeout`.',
      action: 'To keep such a cluster, raise `spec.idleTimeout` or remove it.',
    },
    {
      reasons: ['Paused'],
      on: ['Event'],
      kinds: ['DaskCluster'],
      class: 'info',
      meaning:
        'Domino\'s cluster has the annotation `controller.dominodatalab.com/skip-reconcile: "true"`. Tutti changes nothing, not even the status, and holds up a deletion.',
      action: 'Remove the annotation to resume.',
    },
  ],
};

export const GANGS: ReasonGroup = {
  title: 'Starting as a gang',
  intro:
    "These appear only with [`startAsGang`](../controllers/dask.md#starting-as-a-gang). [The PodGroup's reasons](podgroup-reasons.md) say more.",
  entries: [
    {
      reasons: ['WaitingForGang'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady'],
      meaning:
        "The cluster's gang is queueing for its turn, for room on the nodes, for quota, or for another controller's scheduling gate. The message says which.",
      action: 'Wait, or add capacity.',
    },
    {
      reasons: ['GangStarting'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady'],
      meaning:
        "The gang's pods are being created, or its nodes are being reserved or cleared, or it waits to queue again after a rollback, or it is queueing after two or more rollbacks in a row.",
      action: 'Wait. If the rollbacks repeat, remove the cause in the message.',
    },
    {
      reasons: ['GangBlocked'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      meaning:
        "The gang cannot start as things are, for example because the nodes or a quota are too small for it. The message repeats the PodGroup's `Admitted` or `Ready` condition.",
      action: "Look up that condition's reason in [the PodGroup's reasons](podgroup-reasons.md).",
    },
    {
      reasons: ['GangNotAdmitted'],
      on: ['Ready', 'SchedulerReady', 'Event'],
      meaning:
        'Nothing admits the gang. The PodGroup CRD is missing, or no `podgroup` controller with admission has answered in 10 s.',
      action:
        'Set the chart values `controllers.podgroup.enabled` and `controllers.podgroup.admission` to true, in this release or another.',
    },
    {
      reasons: ['WorkersUnknown'],
      on: ['Ready', 'SchedulerReady', 'Event'],
      kinds: ['DaskCluster', 'DaskJob'],
      meaning: "The default DaskWorkerGroup is missing or invalid, so Tutti does not know the gang's size.",
      action:
        "Check the DaskWorkerGroup `CLUSTER-default`, and correct its spec or the cluster's `spec.worker`.",
    },
  ],
};
