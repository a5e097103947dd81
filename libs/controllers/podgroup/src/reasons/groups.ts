import type { ReasonGroup } from '@tutti/runtime';

export const PHASES: ReasonGroup = {
  title: "The group's progress",
  intro:
    'Each change of phase gives an Event whose reason is the new phase. It is a Warning for `Failed`, and Normal for the others.',
  entries: [
    {
      reasons: ['Running'],
      on: ['Ready', 'Event'],
      meaning: 'At least `minMember` members are running, and none is held or pending.',
      action: 'Nothing.',
    },
    {
      reasons: ['Finished'],
      on: ['Ready', 'Event'],
      meaning: 'At least `minMember` members have succeeded, and no work is left.',
      action: 'Nothing.',
    },
    {
      reasons: ['MembersPending'],
      on: ['Ready'],
      meaning:
        'The quorum is running. Further members have yet to start or find no node, as in an elastic workload or a second Job.',
      action: 'Nothing, unless you need those members. Then add nodes.',
    },
    {
      reasons: ['WaitingForMembers'],
      on: ['Ready', 'Admitted'],
      meaning:
        'Fewer than `minMember` members exist. The message has the count, and names a failed member if there is one.',
      action:
        "Wait for the workload to create its pods. If the count stays low, check the pods' group label and `minMember`.",
    },
    {
      reasons: ['MembersStarting'],
      on: ['Ready'],
      meaning: 'The quorum exists, and some members have not started yet.',
      action: 'Wait. The reason changes if a member cannot start.',
    },
    {
      reasons: ['Timeout'],
      on: ['Ready', 'Event'],
      meaning:
        'The quorum has existed for 48 hours and is still not running. Time for which Tutti holds the gang does not count, except in `WaitingForGates`. The message keeps the cause. The group can still start.',
      action: 'Remove the cause, or delete the workload.',
    },
    {
      reasons: ['Failed'],
      on: ['Ready', 'Event'],
      meaning:
        'So many members have failed that too few are left for the quorum. The message names a failed member.',
      action: "Read that member's log, and run the workload again.",
    },
    {
      reasons: ['Pending'],
      on: ['Event'],
      class: 'info',
      meaning: 'The group has entered the phase `Pending`, in which it lacks members.',
      action: 'Nothing.',
    },
    {
      reasons: ['PreScheduling', 'Scheduling', 'Scheduled'],
      on: ['Event'],
      class: 'info',
      meaning:
        'The group has its quorum, which is not running yet. Only the legacy API reports `PreScheduling` and `Scheduled`.',
      action: 'Nothing.',
    },
  ],
};

export const QUEUE: ReasonGroup = {
  title: 'Queueing and admission',
  entries: [
    {
      reasons: ['Queued'],
      on: ['Ready', 'Admitted'],
      meaning: 'The gang waits for its turn, or it fits but is behind the gang that the message names.',
      action:
        'Wait. To [move it ahead](../controllers/gang-placement.md#order), give its pods a higher priority.',
    },
    {
      reasons: ['WaitingForRoom'],
      on: ['Ready', 'Admitted'],
      meaning:
        'The gang will fit once other gangs, or pods that have an end, have gone. The message says what is short.',
      action: 'Wait, or add nodes.',
    },
    {
      reasons: ['WaitingForQuota'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'Another gang, or pods outside any gang, use the [ResourceQuota](../controllers/gang-workloads.md#resourcequotas) that this gang needs. The message names the holder, the quota and the resource. A Job or pod gets this Event when Tutti suspends or deletes it to free the quota.',
      action: 'Wait, or raise the quota.',
    },
    {
      reasons: ['WaitingForGates'],
      on: ['Ready', 'Admitted'],
      meaning:
        'The members also have a scheduling gate of another controller, such as Kueue, which must remove it first. After 48 hours, `Ready` says `Timeout`.',
      action: 'Wait, or ask that controller why it holds the pods. The message names the gate.',
    },
    {
      reasons: ['Reserving'],
      on: ['Ready', 'Admitted'],
      meaning:
        "Tutti has chosen the gang's nodes and is reserving them. The message names any pods that have yet to leave them.",
      action: 'Wait.',
    },
    {
      reasons: ['Preempting'],
      on: ['Ready', 'Admitted'],
      meaning:
        'Tutti is [deleting pods of lower priority](../controllers/gang-placement.md#preemption) to make room, and waits for them to end.',
      action: 'Wait.',
    },
    {
      reasons: ['DoesNotFit'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        "Waiting alone will not start the gang. It needs more nodes, a claim that is missing, or the room of pods that have no end, such as a Deployment's.",
      action:
        'Add nodes, or let [a node autoscaler](../controllers/gang-scale-up.md) add them. Otherwise create the claim, or lower the requests or `minMember`.',
    },
    {
      reasons: ['NotPlaced'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'The scheduler did not place the whole gang within `scheduleTimeoutSeconds` of its release, or a gang that ran has stayed below its quorum. Tutti [rolls it back](../controllers/gangs.md#rollback) if it may delete the members.',
      action:
        'Read the cause in the message. If this reason stays, the members were not deleted: make room for them, or delete them yourself.',
    },
    {
      reasons: ['BackingOff'],
      on: ['Ready', 'Admitted'],
      meaning:
        'The gang was [rolled back](../controllers/gangs.md#rollback), and queues again at the time in the message. The wait is 10 s, and doubles up to 10 minutes.',
      action: 'Wait. If it repeats, remove the cause in the message, or raise `scheduleTimeoutSeconds`.',
    },
    {
      reasons: ['Requeued'],
      on: ['Ready'],
      meaning:
        'The gang is queueing again after two or more [rollbacks](../controllers/gangs.md#rollback) in a row, so the scheduler may refuse it every time. `Admitted` says what it waits for now.',
      action:
        'Remove the cause of the last rollback, which is in the message, or raise `scheduleTimeoutSeconds`.',
    },
    {
      reasons: ['BelowQuorum'],
      on: ['Ready', 'Event'],
      meaning:
        'A gang that has started has lost a member, and a ResourceQuota refuses the replacement. The other members keep their nodes meanwhile.',
      action: 'Raise or free the quota that the message names, or delete the workload.',
    },
    {
      reasons: ['InvalidTopology'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'The annotation [`tutti.operator/topology`](../controllers/gang-placement.md#topology) cannot be used, or it needs the room check, which is off.',
      action:
        'Correct the annotation as the message says, or set the chart value `controllers.podgroup.roomCheck` to true.',
    },
    {
      reasons: ['AdmissionOff'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'Members have the gate `tutti.operator/gang`, and gang admission is off, so nothing removes it.',
      action:
        'Set the chart value `controllers.podgroup.admission` to true, or take the gate off the pods and their template.',
    },
    {
      reasons: ['AdmissionFailed'],
      on: ['Ready', 'Admitted', 'Event'],
      meaning:
        'If the message says that the placement could not be planned, Tutti met an error of its own. Other gangs go first, and Tutti tries again.',
      action: "Read the manager's log, and report the error.",
    },
    {
      reasons: ['Released'],
      on: ['Admitted'],
      class: 'info',
      meaning:
        'Tutti found room for the gang and removed its gates. The message names any rule that Tutti could not judge.',
      action: 'Nothing.',
    },
    {
      reasons: ['QuorumOnly'],
      on: ['Admitted'],
      class: 'info',
      meaning: 'Tutti removed the gates as soon as the quorum existed, because the room check is off.',
      action: 'Nothing.',
    },
    {
      reasons: ['Admitted'],
      on: ['Event'],
      class: 'info',
      meaning: "Tutti is removing the gates of the gang's members.",
      action: 'Nothing.',
    },
    {
      reasons: ['NotGated'],
      on: ['Admitted'],
      class: 'info',
      meaning:
        'The members lack the gate `tutti.operator/gang`, so Tutti only reports on them and does not start them as a gang.',
      action: 'To [start them as a gang](../controllers/gangs.md), add the gate to their template.',
    },
    {
      reasons: ['NoGatedMembers'],
      on: ['Admitted'],
      class: 'info',
      meaning: 'No member is held, and none that was released is alive.',
      action: 'Nothing.',
    },
  ],
};
