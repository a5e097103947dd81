import type { ReasonGroup } from '@tutti/runtime';

export const COMMANDS: ReasonGroup = {
  title: 'Commands and checks that have failed',
  intro:
    "These set the phase to `Failed`, but the work can still go on. A task's `status.errorReason` says how its command failed. `ExecutionError`: it returned an error. `DeadlineExceeded`: it was stopped at its `timeoutSeconds`. `Interrupted`: the agent or the node went down, so the command may be done in part or in full. `AgentLost`: nothing was reported by a minute past the deadline, and a later result still counts. A group with a failed task has the `errorReason` `FailedNodes`, and its Operation has `FailedReplics`, which is upstream's spelling.",
  entries: [
    {
      reasons: ['CommandFailed'],
      on: ['Ready'],
      kinds: ['RuntimeTask'],
      meaning: 'A command has failed, and has been neither retried nor skipped.',
      action:
        'Read the output in `status.history`, and remove the cause. Then set `spec.recoveryMode` to `RetryFailedCommand` or `SkipFailedCommand`, or set the option that the message names. See [Recovery](../controllers/node-operations.md#recovery).',
    },
    {
      reasons: ['TaskFailed'],
      on: ['Ready', 'Event'],
      kinds: ['RuntimeTaskGroup', 'Operation'],
      meaning:
        "A task's command has failed. The message names the task, the node, the command and the cause.",
      action: 'Retry or skip the command on that task, as for `CommandFailed`.',
    },
    {
      reasons: ['GroupFailed'],
      on: ['Ready', 'Event'],
      kinds: ['Operation'],
      meaning: 'A group has failed, and has no `Ready` condition that says why.',
      action: "Read the group's `status.errorMessage` and its tasks.",
    },
    {
      reasons: ['CommandError'],
      on: ['Event'],
      kinds: ['RuntimeTask'],
      class: 'warning',
      meaning: 'A command has failed, or the agent reported no result by the deadline.',
      action: 'See `CommandFailed`.',
    },
    {
      reasons: ['Refused'],
      on: ['Ready', 'Event'],
      meaning:
        '[A check](../controllers/node-checks.md) has found an error that makes the work unsafe to begin. **The work goes on by itself once the cause is gone.**',
      action:
        'Remove the cause, or [accept the finding](../controllers/node-checks.md#accept-a-finding) in `spec.acceptFindings`. Delete work that you no longer want.',
    },
    {
      reasons: ['Unhealthy'],
      on: ['Ready', 'Event'],
      meaning:
        'The cluster has stayed unhealthy for longer than `spec.healthTimeoutSeconds`. **The work goes on by itself once the cause is gone.**',
      action:
        "Repair what the message names, or [accept the finding](../controllers/node-checks.md#accept-a-finding). Set the Operation's `spec.paused` if you want to choose the moment.",
    },
  ],
};

export const AGENT: ReasonGroup = {
  title: 'The agent and the node',
  entries: [
    {
      reasons: ['NoAgent'],
      on: ['Ready', 'Event'],
      meaning:
        "[The node agent](../controllers/node-agent.md) is not installed, or the chart's PodTemplate for it cannot be read.",
      action: 'Set the chart value `agent.enabled` to true, and run `helm upgrade`.',
    },
    {
      reasons: ['AgentNotReady'],
      on: ['Ready', 'Event'],
      meaning:
        "The agent's pod cannot start or has not started in 5 minutes, or its node is not Ready. Tutti [waits longer before each replacement](../limits.md#pods-that-keep-failing) of a pod that keeps failing.",
      action:
        "Remove the cause that the message gives. `kubectl describe pod` in the agent's namespace says more.",
    },
    {
      reasons: ['AgentRefused'],
      on: ['Ready', 'Event'],
      meaning: "The API server refuses to create the agent's pod. The message quotes it.",
      action:
        "Change the policy, quota or Pod Security level of the agent's namespace so that it allows the pod.",
    },
    {
      reasons: ['AgentUnresponsive'],
      on: ['Ready', 'Event'],
      meaning: "The agent's pod is running, and has not taken the command for 30 s.",
      action: "Read the pod's log, and check that it can reach the API server.",
    },
    {
      reasons: ['CommandForbidden'],
      on: ['Ready', 'Event'],
      meaning:
        'This command or a later one is not in the chart value `agent.allowedCommands`. That also stops a dry run.',
      action:
        'Add the commands that the message names. **The work then starts by itself**, so delete it if you no longer want it.',
    },
    {
      reasons: ['NodeNotFound'],
      on: ['Ready', 'Event'],
      meaning: "The task's node does not exist, or has left the cluster.",
      action: 'Join the node, or delete the task.',
    },
  ],
};
