import type { ReasonGroup } from '@tutti/runtime';

export const DRAINS: ReasonGroup = {
  title: 'Node drains',
  intro:
    "`ReadyForDrain` appears when it is first false, and does not affect `Ready`. It also shows a refusal of the cluster's PodDisruptionBudget, and the cluster then runs unprotected.",
  entries: [
    {
      reasons: ['NotBlocked'],
      on: ['ReadyForDrain'],
      class: 'info',
      meaning: 'The cluster no longer holds up a drain.',
      action: 'Nothing.',
    },
    {
      reasons: ['SchedulerHoldsNode'],
      on: ['ReadyForDrain', 'Event'],
      class: 'warning',
      meaning:
        'The scheduler [holds up a drain of its node](../controllers/dask-drains.md#the-scheduler), because it has tasks or results, or cannot be asked. Its pod gets the Event too.',
      action:
        "Wait until the clients have released their results. To give them up, set the scheduler's `forceEvictionAfterSeconds`, or delete its pod.",
    },
    {
      reasons: ['SchedulerEvictionForced'],
      on: ['ReadyForDrain', 'Event'],
      class: 'warning',
      meaning:
        '`forceEvictionAfterSeconds` has passed, so the scheduler can now be evicted. That drops all tasks and results.',
      action: 'Submit the work again afterwards. To prevent this, raise or remove the field.',
    },
    {
      reasons: ['WorkerEvictionForced'],
      on: ['ReadyForDrain', 'Event'],
      class: 'warning',
      meaning:
        '`forceRemovalAfterSeconds` has passed during a drain, so the workers can now be evicted. Results that no other worker can take are lost.',
      action: 'Make room for replacements on other nodes, or raise the field.',
    },
  ],
};

export const SETTINGS: ReasonGroup = {
  title: 'Labels, annotations and ignored settings',
  intro:
    "`MetadataApplied` and `SettingsApplied` do not affect `Ready`. Only Domino's DaskCluster has `SettingsApplied`.",
  entries: [
    {
      reasons: ['Applied'],
      on: ['MetadataApplied', 'SettingsApplied'],
      class: 'info',
      meaning: "Every pod has the spec's labels and annotations, or no setting is ignored.",
      action: 'Nothing.',
    },
    {
      reasons: ['Updating'],
      on: ['MetadataApplied'],
      class: 'info',
      meaning: 'Tutti is changing the labels and annotations of running pods, 100 at a time.',
      action: 'Wait.',
    },
    {
      reasons: ['MetadataFixed'],
      on: ['MetadataApplied', 'Event'],
      class: 'warning',
      meaning:
        "A key cannot change on a running pod: an AppArmor annotation, a gang's label, or a label in the selector of a Deployment that Tutti took over. The other keys do change.",
      action:
        "Revert the key, or [replace the pods](../controllers/dask-edits.md#replacing-pods-on-purpose). For a label in the scheduler's selector, delete its Deployment, which drops all results.",
    },
    {
      reasons: ['IstioDisabled'],
      on: ['SettingsApplied', 'Event'],
      kinds: ['DaskCluster'],
      class: 'warning',
      meaning: "`spec.istioMutualTLSMode` has no effect, because Tutti's support for Istio is off.",
      action: 'Set the chart value `controllers.dask.istio` to true, or remove the field.',
    },
    {
      reasons: ['IstioNotInstalled'],
      on: ['SettingsApplied', 'Event'],
      kinds: ['DaskCluster'],
      class: 'warning',
      meaning: '`spec.istioMutualTLSMode` has no effect, because the PeerAuthentication CRD is missing.',
      action: 'Install Istio, or remove the field.',
    },
    {
      reasons: ['PodSecurityPolicyIgnored'],
      on: ['SettingsApplied', 'Event'],
      kinds: ['DaskCluster'],
      class: 'warning',
      meaning: '`spec.podSecurityPolicy` has no effect, because Kubernetes 1.25 removed these policies.',
      action: 'Remove the field, and use Pod Security Admission.',
    },
    {
      reasons: ['LabelIgnored'],
      on: ['SettingsApplied', 'Event'],
      kinds: ['DaskCluster'],
      class: 'warning',
      meaning:
        "One of your labels would change a selector, or the image's tag is not a valid value for the `version` label.",
      action: 'Remove the label that the message names, or use a shorter tag.',
    },
  ],
};
