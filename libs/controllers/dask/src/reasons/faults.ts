import type { ReasonGroup } from '@tutti/runtime';

export const WORKERS: ReasonGroup = {
  title: 'Workers that cannot be removed or replaced',
  entries: [
    {
      reasons: ['RetirementRefused'],
      on: ['Ready', 'WorkersReady', 'Event'],
      meaning:
        'The scheduler keeps a worker that is due to go, because no other worker can take its results.',
      action:
        "Release the results in your client, or scale up. To give them up, set the workers' `forceRemovalAfterSeconds`.",
    },
    {
      reasons: ['WorkerHoldsActor'],
      on: ['Ready', 'WorkersReady', 'Event'],
      meaning: 'A worker that is due to go holds an actor, which Dask cannot move.',
      action: "Release the actor, or set the workers' `forceRemovalAfterSeconds`.",
    },
    {
      reasons: ['WorkerNotIdentified'],
      on: ['Ready', 'WorkersReady', 'Event'],
      meaning:
        'A pod that is due to go matches no worker by IP or name, and the scheduler lists a worker that matches no pod. That worker may run in the pod, so the pod stays.',
      action: 'Start the workers with `--name=$(DASK_WORKER_NAME)`.',
    },
    {
      reasons: ['WorkerNotJoined'],
      on: ['Ready', 'WorkersReady', 'Event'],
      meaning:
        'A new pod of a rollout has been Ready for a minute without joining the scheduler, so no old worker can go.',
      action: "Read the pod's log. Correct the worker's template, or revert the edit.",
    },
    {
      reasons: ['CannotLeaveNode'],
      on: ['Ready', 'WorkersReady', 'Event'],
      meaning:
        'A worker holds up a drain. Its pod names a node or tolerates the cordon or taint, so a replacement could land on the same node.',
      action:
        "Remove that from the template, or from the webhook that adds it. To give up the worker's results, set `forceRemovalAfterSeconds`, or set `retireOnDrain` to false.",
    },
    {
      reasons: ['DeploymentShared'],
      on: ['Ready', 'WorkersReady', 'Event'],
      kinds: ['DaskCluster', 'DaskWorkerGroup', 'DaskJob'],
      meaning:
        "Somebody has scaled up a worker's Deployment that the official operator made. Tutti cannot remove it while it runs another worker that is needed.",
      action: 'Run `kubectl scale deployment NAME --replicas=1`.',
    },
    {
      reasons: ['ImmutableClaimTemplates'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      kinds: ['DaskCluster'],
      meaning:
        "The `volumeClaimTemplates` of Domino's cluster were edited, which Kubernetes refuses for a StatefulSet. The cluster still scales, but no edit reaches its pods.",
      action:
        'Revert the edit, or run `kubectl delete statefulset NAME --cascade=orphan`. Existing claims keep their old spec.',
    },
    {
      reasons: ['WorkersRemovedByForce'],
      on: ['Event'],
      class: 'warning',
      meaning:
        '`forceRemovalAfterSeconds` has passed, so Tutti has removed the named workers. Their running tasks start again, and results that could not be moved are lost.',
      action: 'If that loses work, raise `forceRemovalAfterSeconds` or remove it.',
    },
    {
      reasons: ['ResultsLost'],
      on: ['Event'],
      class: 'warning',
      meaning:
        'A worker has left with results that no other worker had, or the scheduler has stopped when it may have had some.',
      action:
        'Check your clients, and submit lost work again. See [what still loses data](../controllers/dask.md#what-still-loses-data).',
    },
  ],
};

export const SCHEDULER: ReasonGroup = {
  title: 'Faults of the scheduler',
  entries: [
    {
      reasons: ['SchedulerUnreachable'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      meaning:
        'The scheduler has not answered at the named address within 5 s (10 minutes for a retirement), or two scheduler pods are running. Tutti keeps the running workers meanwhile.',
      action:
        "Check the scheduler's load and log. Let the manager through any [network policy or service mesh](../controllers/dask-rpc.md). If two pods run, delete the one that your clients do not use.",
    },
    {
      reasons: ['SchedulerError'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      meaning: 'The scheduler answered a call with an error, or with a reply that is malformed or too large.',
      action:
        "Read the scheduler's log. Check that its `blocked-handlers` do not list the operation that the message names.",
    },
    {
      reasons: ['RelayUnavailable'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      meaning:
        'Tutti calls [a scheduler that uses TLS](../controllers/dask-rpc.md#tls) through a relay pod, and that pod does not start.',
      action: "Remove the cause that the message gives. The relay is made from the worker's template.",
    },
    {
      reasons: ['SchedulerNotOwned'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      meaning:
        "The only running pod with the scheduler's labels does not belong to this cluster, so Tutti does not call it.",
      action:
        "Delete the named pod once you no longer need its results, or remove the scheduler's labels from it.",
    },
    {
      reasons: ['SchedulerPodStuck'],
      on: ['Ready', 'SchedulerReady', 'Event'],
      meaning:
        'The old scheduler pod is still listed 30 s after its grace period, as happens on a dead node. The new pod cannot start before it has gone.',
      action: 'If the node is dead, delete the Node, or run `kubectl delete pod NAME --force`.',
    },
    {
      reasons: ['SchedulerScaledToZero'],
      on: ['Ready', 'SchedulerReady', 'Event'],
      meaning: "Somebody has scaled the scheduler's Deployment or StatefulSet to 0.",
      action: 'Scale it to 1 with `kubectl scale`.',
    },
  ],
};

export const SPECS: ReasonGroup = {
  title: 'Mistakes in a spec',
  intro: "If the scheduler's name is taken (`NameConflict`, below), Tutti creates no worker either.",
  entries: [
    {
      reasons: ['InvalidName'],
      on: ['Ready', 'Event'],
      meaning:
        "The object's name is too long or has a dot, so Tutti cannot name a Service or another object after it. The message gives the limit.",
      action: 'Create the object again under another name.',
    },
    {
      reasons: ['CommandNotFound'],
      on: ['Ready', 'SchedulerReady', 'WorkersReady', 'Event'],
      kinds: ['DaskCluster', 'DaskWorkerGroup', 'DaskJob'],
      meaning: 'The image has no `dask-scheduler` or `dask-worker` command. Dask dropped both in 2026.6.0.',
      action:
        'Write the two arguments `dask`, `scheduler` or `dask`, `worker` instead, or use an older image. With `KubeCluster`, edit the result of `make_cluster_spec` and pass it as `custom_cluster_spec`.',
    },
    {
      reasons: ['ClusterNotFound'],
      on: ['Ready', 'Event'],
      kinds: ['DaskWorkerGroup', 'DaskAutoscaler'],
      meaning:
        'The DaskCluster that `spec.cluster` names does not exist in this namespace, or is being deleted.',
      action: 'Create the cluster, or correct `spec.cluster`.',
    },
    {
      reasons: ['ClusterInvalid'],
      on: ['Ready', 'Event'],
      kinds: ['DaskWorkerGroup', 'DaskAutoscaler'],
      meaning: 'The DaskCluster that `spec.cluster` names has a spec that cannot run.',
      action: "Correct the cluster's spec as the message says.",
    },
    {
      reasons: ['SchedulerMissing'],
      on: ['Ready'],
      kinds: ['DaskWorkerGroup'],
      meaning:
        "The workers have no scheduler to join, because the cluster's Service or Deployment could not be made.",
      action: "Read the DaskCluster's `Ready` condition, which has the cause.",
    },
    {
      reasons: ['GroupNotFound'],
      on: ['Ready', 'Event'],
      kinds: ['DaskAutoscaler'],
      meaning: 'The DaskWorkerGroup to scale is missing, invalid or being deleted.',
      action: 'Create or correct the group, or correct `spec.workerGroup`.',
    },
    {
      reasons: ['Superseded'],
      on: ['Ready', 'Event'],
      kinds: ['DaskAutoscaler'],
      meaning: 'An older DaskAutoscaler scales the same group, so this one does nothing.',
      action: 'Delete one of the two.',
    },
  ],
};
