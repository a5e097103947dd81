import type { ReasonGroup } from '@tutti/runtime';

export const QUORUM: ReasonGroup = {
  title: 'A quorum that does not come',
  intro: 'Once a gang has lacked members for a few seconds, Tutti looks at its workloads to say why.',
  entries: [
    {
      reasons: ['TooFewReplicas'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'The workloads create fewer pods at once than `minMember`. Tutti does not say this of pods with no controller, or where an operator may create more.',
      action: 'Raise `replicas` or `parallelism`, create the other workloads, or lower `minMember`.',
    },
    {
      reasons: ['OrderedReady'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning: 'A StatefulSet creates its next pod only when the held one is ready, which never happens.',
      action:
        'Set `podManagementPolicy: Parallel`. The field is immutable, so delete the StatefulSet and create it again.',
    },
    {
      reasons: ['RolloutStuck'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'A rollout waits for held pods. Either `maxSurge` and `maxUnavailable` allow fewer new pods than the quorum, or the held pods are of an old template.',
      action: 'Follow the message, which names the field to change or the pods to delete.',
    },
    {
      reasons: ['JobSuspended'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning: 'The quorum needs the pods of a Job that is suspended.',
      action: "Set the Job's `spec.suspend` to false, or have its queue admit it.",
    },
    {
      reasons: ['PodsNotCreated'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning: "The API server refuses the workload's pods. The message quotes the refusal.",
      action: 'Correct the pod template, or the policy that refuses it.',
    },
    {
      reasons: ['QuotaTooSmall'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning: 'A ResourceQuota is too small for this gang, even with nothing else running.',
      action: 'Raise the quota, or make the gang smaller.',
    },
  ],
};

export const JOBS_AND_PODS: ReasonGroup = {
  title: 'On Jobs and pods',
  intro:
    'Look for these with `kubectl describe job` or `kubectl describe pod`. A Job also gets the Event of a refused write, if Tutti cannot make it a gang.',
  entries: [
    {
      reasons: ['GangPrepared'],
      on: ['Event'],
      kinds: ['Job'],
      class: 'info',
      meaning:
        "Tutti has put the group's label and the gate into the template of [a labelled Job](../controllers/gang-workloads.md#the-label-on-a-job).",
      action: 'Nothing.',
    },
    {
      reasons: ['InvalidGangLabel'],
      on: ['Event'],
      kinds: ['Job'],
      class: 'warning',
      meaning: 'The label `tutti.operator/gang` has an unknown value, so the Job does not start as a gang.',
      action: 'Set the label to `"true"`, `resume` or `"false"`.',
    },
    {
      reasons: ['NotAGang'],
      on: ['Event'],
      kinds: ['Job'],
      class: 'warning',
      meaning:
        "Tutti leaves a labelled Job alone. The Job was labelled after its pods had started, or it has a `nodeName` or another controller's `managedBy`.",
      action:
        "Put the label on the Job's pod template when you create it. A Job that was labelled late becomes a gang at its next suspension.",
    },
    {
      reasons: ['RestartingAsGang'],
      on: ['Event'],
      kinds: ['Job'],
      class: 'warning',
      meaning:
        'The Job was labelled when only some of its pods had nodes. All start again as a gang, so the started ones run twice. That counts as no failure.',
      action: "To avoid this, put the label on the Job's pod template when you create it.",
    },
    {
      reasons: ['PodGroupNotFound'],
      on: ['Event'],
      kinds: ['Pod'],
      class: 'warning',
      meaning:
        'The pod has the gate, and its label names a PodGroup that does not exist. A gated pod with no group label stays held too, with no Event.',
      action: 'Create the PodGroup, or correct the label.',
    },
    {
      reasons: ['Preempted'],
      on: ['Event'],
      kinds: ['Pod'],
      class: 'info',
      meaning: 'Tutti has deleted the pod to make room for the named gang, which has a higher priority.',
      action: 'To protect such a pod, give it a higher PriorityClass.',
    },
    {
      reasons: ['PreemptionByScheduler'],
      on: ['DisruptionTarget'],
      kinds: ['Pod'],
      class: 'info',
      meaning:
        "Tutti has chosen the pod for preemption. It uses the scheduler's own reason, which other controllers know.",
      action:
        "To keep this from counting against a Job's `backoffLimit`, ignore `DisruptionTarget` in its `podFailurePolicy`.",
    },
  ],
};
