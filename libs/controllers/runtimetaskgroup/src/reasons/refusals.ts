import type { ReasonGroup } from '@tutti/runtime';

export const UPGRADES: ReasonGroup = {
  title: 'An Operation that is refused',
  kinds: ['Operation'],
  intro:
    'A refused Operation has the phase `Failed`, has no plan, and has touched no node. **It starts by itself once the cause is gone**, so delete one that you no longer want.',
  entries: [
    {
      reasons: ['Downgrade'],
      on: ['Ready', 'Event'],
      meaning: 'The API server or a kubelet is newer than the target version.',
      action: 'Choose a version that is at least as new as all of them.',
    },
    {
      reasons: ['UnsupportedVersion'],
      on: ['Ready', 'Event'],
      meaning:
        'kubeadm cannot make this upgrade. The target is another major version, or a pre-release or has another suffix that kubeadm refuses. Or `via` lacks a minor version in between, `local` is used for more than one minor, or `upgradeKubeProxyAtLast` is used before 1.32.',
      action: 'Correct the field that the message names.',
    },
    {
      reasons: ['VersionSkew'],
      on: ['Ready', 'Event'],
      meaning:
        'A kubelet has a later minor version than the API server, or the upgrade would leave a node too far behind: more than one minor for a control-plane node, and more than three for any other. Linux nodes are judged after the first round, and others at the target.',
      action: 'Bring the named nodes to a version within those limits first, or remove them.',
    },
    {
      reasons: ['UnknownVersion'],
      on: ['Ready', 'Event'],
      meaning: 'The API server or a node reports no version that Tutti can read.',
      action:
        'Check `kubectl version` and `kubectl get nodes`. Repair or delete a Node that has no kubelet version.',
    },
    {
      reasons: ['NoControlPlane'],
      on: ['Ready', 'Event'],
      meaning: 'No node has the label `node-role.kubernetes.io/control-plane`.',
      action: 'Restore the label on the control-plane nodes. Tutti cannot upgrade a hosted control plane.',
    },
    {
      reasons: ['PlanTooLarge'],
      on: ['Ready', 'Event'],
      meaning: 'The plan would be larger than 1 MB.',
      action: 'Split the work into several Operations.',
    },
  ],
};

export const STRUCTURE: ReasonGroup = {
  title: 'Specs, owners and missing work',
  intro:
    'Most of these set the phase to `Failed` and `status.errorReason` to `InvalidState`. So do `InvalidSpec` and `NameConflict`, below. A task that is past its last command has the `errorReason` `IndexOutOfRange`. Each error ends when its cause does.',
  entries: [
    {
      reasons: ['NoNodesSelected'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning:
        "No node passes the group's `nodeSelector` and `nodeFilter`, or those of a step of a workflow. **The work starts by itself when a node does.**",
      action: 'Correct the selector or label the nodes. Delete work that you no longer want.',
    },
    {
      reasons: ['SpecChanged'],
      on: ['Ready', 'Event'],
      meaning:
        'The spec of this object or of an owner has changed since the work started, so nothing new starts.',
      action: 'Undo the change. To run the new spec, delete the object and create it again.',
    },
    {
      reasons: ['UnknownExecutionMode'],
      on: ['Ready', 'Event'],
      meaning:
        'The [execution mode](../controllers/node-tasks.md#execution-mode) of this object or of an owner is not `Auto`, `Controlled` or `DryRun`.',
      action: 'Create the object again with one of these modes.',
    },
    {
      reasons: ['ExecutionModeMismatch'],
      on: ['Ready', 'Event'],
      meaning:
        "The group's [execution mode](../controllers/node-tasks.md#execution-mode) differs from its Operation's.",
      action: "Delete the group, or create the Operation again with the group's mode.",
    },
    {
      reasons: ['Orphaned'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTask', 'RuntimeTaskGroup'],
      meaning:
        'The group or Operation that this object was made for is being deleted or has gone, so it starts nothing.',
      action:
        'Create the owner again with the same mode, which [adopts the object](../controllers/node-plans.md#deletion-and-adoption). Otherwise delete the object.',
    },
    {
      reasons: ['InvalidTask'],
      on: ['Ready', 'Event'],
      meaning:
        "A task that matches the group's selector has another mode, node or commands than the group wants, or is its node's second task. It runs nothing.",
      action: 'Delete the task that the message names.',
    },
    {
      reasons: ['InvalidGroup'],
      on: ['Ready', 'Event'],
      kinds: ['Operation'],
      meaning:
        "A group with the Operation's uid label has another mode or other work, or is not in the plan. It runs nothing.",
      action: 'Delete the group that the message names.',
    },
    {
      reasons: ['TaskReleased'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning:
        "A task no longer matches the group's selector, so the group has released it. If the task is unfinished, the group creates no second one while it exists.",
      action: "Restore the task's labels.",
    },
    {
      reasons: ['GroupReleased'],
      on: ['Ready', 'Event'],
      kinds: ['Operation'],
      meaning:
        'A group has lost the label `operator.kubeadm.x-k8s.io/uid`, by which an Operation finds its groups.',
      action: "Restore the label with the value of the Operation's `status.uidLabel`.",
    },
    {
      reasons: ['TaskLost'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning: 'A task was deleted unfinished and may have run, so Tutti does not create it again.',
      action: 'To repeat its work, create an equal task yourself. Otherwise delete the group.',
    },
    {
      reasons: ['GroupLost'],
      on: ['Ready', 'Event'],
      kinds: ['Operation'],
      meaning: 'A group was deleted unfinished and may have run, so Tutti does not create it again.',
      action:
        '[Delete the Operation with `--cascade=orphan`](../controllers/node-plans.md#deletion-and-adoption) and create it again, which repeats that step.',
    },
    {
      reasons: ['UpgradeNotApplied'],
      on: ['Ready', 'Event'],
      kinds: ['Operation'],
      meaning:
        'The node that runs `kubeadm upgrade apply` left the cluster before that had succeeded. No further node is upgraded.',
      action: 'Delete the Operation and create it again.',
    },
    {
      reasons: ['AllNodesLost'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning: 'Every selected node has left the cluster.',
      action: 'Delete the object.',
    },
  ],
};
