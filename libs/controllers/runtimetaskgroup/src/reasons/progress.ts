import type { ReasonGroup } from '@tutti/runtime';

export const PROGRESS: ReasonGroup = {
  title: 'Work that is under way or done',
  entries: [
    {
      reasons: ['Succeeded'],
      on: ['Ready', 'Event'],
      meaning:
        'All of the work has succeeded. The message says if that was a dry run, or happened before a restore.',
      action: 'Nothing.',
    },
    {
      reasons: ['Running'],
      on: ['Ready'],
      meaning: 'A command or a check is running, or the next task or group is being created.',
      action: 'Wait.',
    },
    {
      reasons: ['Draining'],
      on: ['Ready'],
      meaning:
        'Tutti is [draining a node](../controllers/runtimetaskgroup.md#drain). The message names the pods that are left, and any budget that holds them.',
      action: 'Wait. If a PodDisruptionBudget holds a pod, make room for its replacement.',
    },
    {
      reasons: ['WaitingForKubelet'],
      on: ['Ready'],
      meaning: 'The kubelet has been upgraded, and the node is not yet Ready at the new version.',
      action: "Wait. If it lasts, read the kubelet's log on the node.",
    },
    {
      reasons: ['WaitingForHealth'],
      on: ['Ready'],
      meaning:
        '[A check](../controllers/node-checks.md) has found the cluster unhealthy, and the work waits for up to `spec.healthTimeoutSeconds`.',
      action: 'Wait, or repair what the message names.',
    },
    {
      reasons: ['WaitingForAgent'],
      on: ['Ready'],
      meaning: "The agent's pod is starting, or the node still has the agent of another task.",
      action: 'Wait.',
    },
    {
      reasons: ['WaitingForNode'],
      on: ['Ready'],
      meaning:
        'The named task has locked [the node or the control plane](../controllers/node-tasks.md#one-at-a-time).',
      action: 'Wait. If that task has failed or is paused, finish it or delete it.',
    },
    {
      reasons: ['WaitingForNodes'],
      on: ['Ready', 'Event'],
      kinds: ['Operation'],
      meaning:
        'Another Operation, or an unfinished task of a deleted one, holds nodes that this Operation needs.',
      action:
        'Let the other Operation succeed, or delete it. For a task that was left behind, create its Operation again, or delete what the message names.',
    },
    {
      reasons: ['WaitingForOperation'],
      on: ['Ready'],
      kinds: ['RuntimeTask', 'RuntimeTaskGroup'],
      meaning: "The Operation has not yet given the task's group its turn.",
      action: 'Wait.',
    },
    {
      reasons: ['WaitingForGroup'],
      on: ['Ready'],
      kinds: ['RuntimeTask'],
      meaning: 'The group has not yet recorded this task.',
      action: 'Wait.',
    },
    {
      reasons: ['WaitingForDeletion'],
      on: ['Ready'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning: 'A task that never started is being deleted. Tutti creates it again once it has gone.',
      action: 'Wait.',
    },
    {
      reasons: ['WaitingForCommand'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning: 'The deletion of this object, or of one of its tasks, waits for a running command.',
      action: 'Wait. If the node is gone for good, delete the Node.',
    },
    {
      reasons: ['Deleting'],
      on: ['Ready'],
      meaning: 'The object is being deleted, and starts nothing further.',
      action: 'Wait. If it lasts, check the finalizers in `metadata.finalizers`.',
    },
  ],
};

export const HELD: ReasonGroup = {
  title: 'Work that is held on purpose',
  entries: [
    {
      reasons: ['Paused'],
      on: ['Ready'],
      meaning: "The Operation's `spec.paused` is true, so no further command starts.",
      action: 'Set `spec.paused` to false to go on.',
    },
    {
      reasons: ['WaitingForApproval'],
      on: ['Ready', 'Event'],
      meaning:
        "The mode is `Controlled`, and `spec.approvedCommands` is below the next command's number. Or the work is [older than the agent's installation](../controllers/runtimetaskgroup.md#work-from-before-the-agent), or was [restored from a backup](../controllers/node-restores.md).",
      action: 'Run the `kubectl` command in the message, or delete work that you no longer want.',
    },
    {
      reasons: ['WaitingForWindow'],
      on: ['Ready'],
      meaning:
        'The task has not begun, and a `maintenanceWindow` of its group or Operation is closed. A dry run does not wait.',
      action: 'Wait, or change the window.',
    },
    {
      reasons: ['WaitingForExpiry'],
      on: ['Ready'],
      meaning:
        "No certificate expires within the Operation's `renewBefore`. The message says when the renewal is due.",
      action: 'Wait. To renew now, raise `renewBefore` or remove it.',
    },
  ],
};

export const EVENTS: ReasonGroup = {
  title: 'Events about progress',
  entries: [
    {
      reasons: ['Planned'],
      on: ['Event'],
      kinds: ['Operation'],
      class: 'info',
      meaning: "Tutti has stored the Operation's plan. The message lists the steps.",
      action: 'Nothing.',
    },
    {
      reasons: ['GroupCreated', 'GroupAdopted'],
      on: ['Event'],
      kinds: ['Operation'],
      class: 'info',
      meaning: 'The Operation has created or adopted the named group.',
      action: 'Nothing.',
    },
    {
      reasons: ['TaskCreated', 'TaskAdopted'],
      on: ['Event'],
      kinds: ['RuntimeTaskGroup'],
      class: 'info',
      meaning: 'The group has created or adopted the named task.',
      action: 'Nothing.',
    },
    {
      reasons: ['OperationPaused', 'RuntimeTaskGroupPaused', 'RuntimeTaskPaused'],
      on: ['Event'],
      class: 'info',
      meaning: 'The object has stopped, and starts nothing further for now.',
      action: 'Read its `Ready` condition, which says why.',
    },
    {
      reasons: ['OperationRestarted', 'RuntimeTaskGroupRestarted', 'RuntimeTaskRestarted'],
      on: ['Event'],
      class: 'info',
      meaning: 'The object is no longer paused.',
      action: 'Nothing.',
    },
    {
      reasons: ['CommandCompleted'],
      on: ['Event'],
      kinds: ['RuntimeTask'],
      class: 'info',
      meaning: 'A command has succeeded.',
      action: 'Nothing.',
    },
    {
      reasons: ['EtcdSnapshotSaved'],
      on: ['Event'],
      kinds: ['RuntimeTask'],
      class: 'info',
      meaning:
        'The agent has saved [a snapshot of etcd](../controllers/node-checks.md#snapshots-of-etcd) on the node.',
      action: 'Nothing. You need the snapshot only to [restore etcd](../controllers/etcd-restore.md).',
    },
    {
      reasons: ['TaskErrorRetry', 'TaskErrorSkip'],
      on: ['Event'],
      kinds: ['RuntimeTask'],
      class: 'info',
      meaning: 'Tutti is retrying a failed command, or has skipped it, as you asked.',
      action: 'Nothing.',
    },
    {
      reasons: ['NoNodeLost'],
      on: ['NodesPresent'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      class: 'info',
      meaning: 'No selected node has left the cluster unfinished.',
      action: 'Nothing.',
    },
    {
      reasons: ['NodesLost'],
      on: ['NodesPresent', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      class: 'warning',
      meaning:
        'The named nodes left the cluster before their work was done. Tutti skips them, and the rest can still succeed.',
      action: 'If such a node returns after the end, run the work for it again.',
    },
  ],
};
