import type { ReasonGroup } from '@tutti/runtime';

export const PROGRESS: ReasonGroup = {
  title: 'Starting, scaling and upgrading',
  entries: [
    {
      reasons: ['WorkersReady', 'MastersReady', 'ServersReady'],
      on: ['Ready'],
      meaning: 'All pods are ready and up to date.',
      action: 'Nothing.',
    },
    {
      reasons: ['WorkersNotReady', 'MastersNotReady', 'ServersNotReady'],
      on: ['Ready'],
      meaning: 'All pods exist, and some are not ready yet.',
      action: 'Wait. The reason changes if a pod has a fault, or stays unready for 5 minutes.',
    },
    {
      reasons: ['Scaling'],
      on: ['Ready'],
      meaning: 'There are more or fewer pods than `spec.replicas`.',
      action: 'Wait.',
    },
    {
      reasons: ['Upgrading'],
      on: ['Ready'],
      meaning: 'Tutti is replacing pods that do not match the spec.',
      action: 'Wait.',
    },
    {
      reasons: ['DeploymentPending'],
      on: ['Ready'],
      kinds: ['DSApi', 'DSAlert'],
      meaning: 'Kubernetes has not yet acted on the latest change to the Deployment.',
      action: 'Wait. If it lasts, check that kube-controller-manager is running.',
    },
    {
      reasons: ['WaitingForIdle'],
      on: ['Ready', 'Event'],
      kinds: ['DSWorker'],
      meaning:
        'Workers that are due to go are [finishing their tasks](../controllers/dsworker-drains.md). The message names them, says whether they are cordoned and their load can be read, and gives any deadline.',
      action: 'Wait. To shorten the wait, lower `spec.drainTimeoutSeconds`.',
    },
    {
      reasons: ['Paused'],
      on: ['Ready', 'Event'],
      meaning:
        '`spec.paused` is true, so Tutti creates, replaces and removes no pod. `Ready` shows this only while the pods differ from the spec or are not ready.',
      action: 'Set `spec.paused` to false to resume.',
    },
    {
      reasons: ['Deleting'],
      on: ['Ready'],
      meaning: 'The object is being deleted, and its pods are stopping. Workers first finish their tasks.',
      action: 'Wait.',
    },
    {
      reasons: ['EnoughWorkers', 'EnoughMasters', 'EnoughServers'],
      on: ['Available'],
      class: 'info',
      meaning: 'At least `replicas` pods of any revision are ready, less `maxUnavailable` during an upgrade.',
      action: 'Nothing.',
    },
    {
      reasons: ['TooFewWorkers', 'TooFewMasters', 'TooFewServers'],
      on: ['Available'],
      class: 'warning',
      meaning: 'Fewer than `replicas` pods are ready, less `maxUnavailable` during an upgrade.',
      action: 'Read the `Ready` condition, which says why.',
    },
    {
      reasons: ['ScalingUp', 'ScalingDown'],
      on: ['Scaling'],
      class: 'info',
      meaning: 'There are too few or too many pods, beyond what an upgrade allows.',
      action: 'Wait.',
    },
    {
      reasons: ['AtSize'],
      on: ['Scaling'],
      class: 'info',
      meaning: 'The number of pods is right.',
      action: 'Nothing.',
    },
    {
      reasons: ['PodsOutdated'],
      on: ['Upgrading'],
      class: 'info',
      meaning: 'Some pods do not match the spec.',
      action: 'Wait. If nothing moves, read the `Ready` condition.',
    },
    {
      reasons: ['UpToDate'],
      on: ['Upgrading'],
      class: 'info',
      meaning: 'Every pod matches the spec.',
      action: 'Nothing.',
    },
    {
      reasons: ['PodsCreated', 'PodsAdopted', 'PodsRemoved'],
      on: ['Event'],
      kinds: ['DSWorker', 'DSMaster'],
      class: 'info',
      meaning: 'Tutti has created, adopted or removed the named pods.',
      action: 'Nothing.',
    },
    {
      reasons: ['Resumed'],
      on: ['Event'],
      class: 'info',
      meaning: '`spec.paused` is no longer set, and Tutti manages the pods again.',
      action: 'Nothing.',
    },
  ],
};

export const FAULTS: ReasonGroup = {
  title: 'The schema, and servers that do not start',
  intro:
    "Tutti matches the end of a failed container's log against known errors. If a long stack trace hides the cause, the reason stays `CrashLoopBackOff`. The conditions `PluginsMissing` and `WrongDialect` are true even while the pods are ready, if they have their cause.",
  entries: [
    {
      reasons: ['WaitingForSchema'],
      on: ['Ready'],
      meaning:
        'The [Job that creates or upgrades the database schema](../controllers/dsworker-schema.md) has not finished, or may not run.',
      action:
        'Wait. If the message says that no object asks for this version, upgrade or resume the object that has `schemaJob`. If it says that newer tools have run, see [Running it again](../controllers/dsworker-schema.md#running-it-again).',
    },
    {
      reasons: ['SchemaJobFailed'],
      on: ['Ready', 'Event'],
      meaning: "The schema's Job has failed. The message says whether it will try again.",
      action:
        'Read the log of the pod that the message names. Correct the spec, which starts a new Job, or remove the cause and delete the Job.',
    },
    {
      reasons: ['SchemaJobCreated'],
      on: ['Event'],
      class: 'info',
      meaning: "Tutti has created the schema's Job.",
      action: 'Nothing.',
    },
    {
      reasons: ['PluginsMissing'],
      on: ['Ready', 'PluginsMissing', 'Event'],
      meaning:
        'The pods lack a plug-in: the check or the copy of the plug-ins has failed, or the server exits without a `StorageOperator`. The message names the type.',
      action:
        'Set `spec.plugins` to an image or a volume that has [the plug-ins](../controllers/dsworker-backends.md#plug-ins), or use a server image that has them.',
    },
    {
      reasons: ['DriverMissing'],
      on: ['Ready', 'Event'],
      meaning:
        "The server exits without the datasource's JDBC driver. Apache's images have none for MySQL or MariaDB.",
      action:
        "Add the driver's jar to the server's `libs` folder, in an image of your own or with `volumeMounts`.",
    },
    {
      reasons: ['RegistryTablesMissing'],
      on: ['Ready', 'Event'],
      meaning: "The server exits because the database lacks the JDBC registry's tables.",
      action:
        "From 3.2.2, [run the schema's Job](../controllers/dsworker-schema.md). For 3.2.0 and 3.2.1, run `postgresql_registry_init.sql` or `mysql_registry_init.sql` from the jar `dolphinscheduler-registry-jdbc` once.",
    },
    {
      reasons: ['WrongDialect'],
      on: ['Ready', 'WrongDialect', 'Event'],
      meaning: "The pods' variables name another SQL dialect than the datasource's.",
      action:
        'Set the two variables that the message names, in `spec.pod.envs` or `spec.deployment.envs`. That replaces the pods.',
    },
    {
      reasons: ['ProgressDeadlineExceeded'],
      on: ['Ready', 'Event'],
      kinds: ['DSApi', 'DSAlert'],
      meaning: "Kubernetes reports that the Deployment's rollout has made no progress within its deadline.",
      action: 'Run `kubectl describe` on the Deployment and its newest pods.',
    },
    {
      reasons: ['PodDied'],
      on: ['Event'],
      kinds: ['DSWorker', 'DSMaster'],
      class: 'warning',
      meaning: 'A pod has failed or exited, and Tutti is deleting it to create another.',
      action: 'If it repeats, remove the cause that the message gives.',
    },
    {
      reasons: ['NoneMissing'],
      on: ['PluginsMissing'],
      class: 'info',
      meaning: 'No plug-in is known to be missing any more.',
      action: 'Nothing.',
    },
    {
      reasons: ['FollowsDatasource'],
      on: ['WrongDialect'],
      class: 'info',
      meaning: 'No pod is known to have the wrong dialect any more.',
      action: 'Nothing.',
    },
  ],
};
