import type { ReasonGroup } from '@tutti/runtime';

export const TASKS: ReasonGroup = {
  title: "Protecting a worker's tasks",
  kinds: ['DSWorker'],
  intro:
    "`TasksProtected` says whether a worker can be [removed without losing a task](../controllers/dsworker-drains.md). It does not affect `Ready`. It also shows a refusal of the workers' PodDisruptionBudget.",
  entries: [
    {
      reasons: ['CordonAndWait'],
      on: ['TasksProtected'],
      class: 'info',
      meaning:
        'Tutti stops new tasks from reaching a worker, and waits for its running tasks, before the worker stops.',
      action: 'Nothing.',
    },
    {
      reasons: ['NoCordon'],
      on: ['TasksProtected'],
      class: 'warning',
      meaning:
        'This DolphinScheduler release cannot cordon a worker. A task that arrives as the worker stops is failed over, as are the tasks of a worker that is never idle.',
      action:
        'Before you remove a worker, [take the schedules offline or take it out of its worker group](../controllers/dsworker-drains.md#without-a-cordon).',
    },
    {
      reasons: ['NoLoadSource'],
      on: ['TasksProtected'],
      class: 'warning',
      meaning: "This DolphinScheduler release does not report a worker's load, so Tutti waits for no task.",
      action:
        'Before you remove a worker, [take the schedules offline or take it out of its worker group](../controllers/dsworker-drains.md#without-a-cordon).',
    },
    {
      reasons: ['UnknownVersion'],
      on: ['TasksProtected'],
      class: 'warning',
      meaning:
        "The image's tag names no version, so Tutti cannot tell what the workers support. The condition is `Unknown`.",
      action: 'Set `spec.appVersion`.',
    },
    {
      reasons: ['DrainDisabled'],
      on: ['TasksProtected'],
      class: 'warning',
      meaning: '`spec.drainTimeoutSeconds` is 0, so Tutti waits for no task.',
      action: 'Set it above the duration of your longest task.',
    },
    {
      reasons: ['GracePeriodTooShort'],
      on: ['TasksProtected'],
      class: 'warning',
      meaning:
        '`spec.pod.terminationGracePeriodSeconds` gives an evicted worker less than `drainTimeoutSeconds` for its tasks.',
      action: 'Remove the field, or set it to at least `drainTimeoutSeconds` plus 30.',
    },
    {
      reasons: ['PodsNotEquipped'],
      on: ['TasksProtected'],
      class: 'warning',
      meaning:
        'Some workers [lack the cordon or the preStop hook](../controllers/dsworker-drains.md#pods-without-the-hook), or have a hook that waits less than `drainTimeoutSeconds`.',
      action: 'Replace them at a quiet time, by adding any key to `spec.pod.annotations`.',
    },
    {
      reasons: ['HoldingDrain'],
      on: ['TasksProtected', 'Event'],
      class: 'warning',
      meaning:
        'Workers that cannot wait for their tasks when evicted hold up a node drain until Tutti has replaced them. The message names them.',
      action: 'Wait. If the message says that nothing is being replaced, remove the cause that it gives.',
    },
    {
      reasons: ['EvictionAllowed'],
      on: ['TasksProtected', 'Event'],
      class: 'warning',
      meaning:
        'The named workers can now be evicted, which stops their tasks. Either `drainTimeoutSeconds` has passed, or their node was cordoned before they had a PodDisruptionBudget.',
      action:
        'In the second case, remove their label `tutti.operator/evictable` to have them replaced first. In the first, raise `drainTimeoutSeconds` or make room for replacements.',
    },
    {
      reasons: ['OtherBudget'],
      on: ['TasksProtected', 'Event'],
      class: 'warning',
      meaning:
        'A PodDisruptionBudget of yours selects workers that cannot wait for their tasks when evicted. A pod can have only one budget, so Tutti creates none.',
      action: 'Delete your budget, or replace the workers by adding any key to `spec.pod.annotations`.',
    },
    {
      reasons: ['WorkersCordoned', 'WorkersUncordoned'],
      on: ['Event'],
      class: 'info',
      meaning: 'Tutti is stopping or resuming the dispatch of tasks to the named workers.',
      action: 'Nothing.',
    },
    {
      reasons: ['DrainTimeout'],
      on: ['Event'],
      class: 'warning',
      meaning:
        'The named workers were not idle within `drainTimeoutSeconds`, so Tutti removed them with any tasks that they had.',
      action:
        'Check those tasks in DolphinScheduler. Raise `spec.drainTimeoutSeconds` if your tasks run longer.',
    },
    {
      reasons: ['CordonUnconfirmed'],
      on: ['Event'],
      class: 'warning',
      meaning:
        'Tutti removed a worker that had not confirmed its cordon within 30 s, so a task may have reached it at the last moment.',
      action:
        'Make sure that workers [can watch their ConfigMaps and serve `/actuator/info`](../controllers/dsworker-drains.md#the-cordon).',
    },
  ],
};

export const AUTOSCALING: ReasonGroup = {
  title: 'Autoscaling',
  kinds: ['DSMaster'],
  entries: [
    {
      reasons: ['NotRequested'],
      on: ['Autoscaling'],
      class: 'info',
      meaning: '`spec.hpa` is not set.',
      action: 'Nothing.',
    },
    {
      reasons: ['TargetFound'],
      on: ['Autoscaling'],
      class: 'info',
      meaning: 'The HorizontalPodAutoscaler scales the DSWorker that `spec.hpa.worker_name` names.',
      action: 'Nothing.',
    },
    {
      reasons: ['TargetNotFound'],
      on: ['Autoscaling', 'Event'],
      class: 'warning',
      meaning: 'The DSWorker that `spec.hpa.worker_name` names does not exist.',
      action: 'Create it, or correct the name.',
    },
  ],
};
