import type { ReasonGroup } from './catalogue.ts';

/** The reasons that the runtime sets. Each controller's page has those that it can show. */
export const SHARED_REASONS: readonly ReasonGroup[] = [
  {
    title: 'Pods that do not start',
    intro:
      "The message names the pod. `kubectl describe pod NAME` shows that pod's state and Events. Other conditions about the same pods can have these reasons too.",
    entries: [
      {
        reasons: ['Unschedulable'],
        on: ['Ready', 'Event'],
        meaning: 'The Kubernetes scheduler finds no node for the pod. The message quotes the scheduler.',
        action:
          "Add nodes, or wait for your node autoscaler. Otherwise lower the pod's requests, or relax its node selector, affinity or tolerations.",
      },
      {
        reasons: ['ImagePullBackOff'],
        on: ['Ready', 'Event'],
        meaning:
          "The kubelet cannot pull the pod's image. Tutti reports `ErrImagePull` under this reason too.",
        action:
          "Correct the image's name and tag, or the pull secret, and check that the node can reach the registry.",
      },
      {
        reasons: ['CrashLoopBackOff'],
        on: ['Ready', 'Event'],
        meaning: 'A container keeps exiting. The message has its exit code.',
        action:
          'Read `kubectl logs POD --previous`. If the message says `OOMKilled`, raise the memory limit.',
        passedOnFrom: 'V1ContainerStateWaiting',
      },
      {
        reasons: ['CreateContainerConfigError'],
        on: ['Ready', 'Event'],
        meaning:
          'The kubelet cannot configure a container, usually because a Secret, a ConfigMap or one of their keys is missing.',
        action: 'Create what the message names, or correct the reference to it in the spec.',
        passedOnFrom: 'V1ContainerStateWaiting',
      },
      {
        reasons: ['CreateContainerError', 'RunContainerError', 'InvalidImageName', 'ErrImageNeverPull'],
        on: ['Ready', 'Event'],
        meaning:
          'The kubelet cannot start a container. Tutti passes on whichever reason the kubelet gives, so you may see others than these. They all count as blocked.',
        action:
          'Correct what the message names. It is usually the image, the command, a mount or the security context.',
        passedOnFrom: 'V1ContainerStateWaiting',
      },
      {
        reasons: ['PodFailed'],
        on: ['Ready', 'Event'],
        meaning: 'The pod has the phase `Failed`, for example after the kubelet evicted it.',
        action: "Read the message and the pod's log, and remove the cause.",
      },
      {
        reasons: ['PodNotReady'],
        on: ['Ready', 'Event'],
        meaning:
          'The pod has been unready for 5 minutes, and its status names no fault. A failing probe or a missing volume looks like this.',
        action: "Read the pod's Events, which say why.",
      },
      {
        reasons: ['ReplacementBackOff'],
        on: ['Ready', 'Event'],
        meaning:
          'Pods keep ending soon after they are created, so Tutti [waits longer before each replacement](../limits.md#pods-that-keep-failing). The message has the cause and the time of the next try.',
        action: 'Remove the cause. To try again at once, delete the failed pod.',
      },
      {
        reasons: ['FailedCreate'],
        on: ['Ready', 'Event'],
        meaning:
          'A Deployment or StatefulSet cannot create its pod. The message quotes the refusal if Kubernetes gives one.',
        action:
          'Read the message, or the Events of the ReplicaSet or StatefulSet. Usual causes are a quota, Pod Security and a missing ServiceAccount.',
      },
    ],
  },
  {
    title: 'Invalid specs and refused writes',
    intro:
      'These can also appear on another condition than `Ready`, if the refused write belongs to that condition. Tutti retries a refused write with backoff, at least every 30 s.',
    entries: [
      {
        reasons: ['InvalidSpec'],
        on: ['Ready', 'Event'],
        meaning:
          'The spec cannot be used or exceeds [a limit](../limits.md), or the API server refuses an object that Tutti makes from the spec.',
        action: 'Correct the field that the message names.',
      },
      {
        reasons: ['QuotaExceeded'],
        on: ['Ready', 'Event'],
        meaning: 'A ResourceQuota has no room for an object, or demands a request or limit that a pod lacks.',
        action:
          'Compare the message with `kubectl describe quota`. Raise the quota, ask for less, or add the missing request or limit.',
      },
      {
        reasons: ['Forbidden'],
        on: ['Ready', 'Event'],
        meaning:
          'The API server refuses a request. Either the manager lacks a permission, or an admission policy, a webhook or Pod Security denies the object.',
        action:
          "If the message names the manager's ServiceAccount, restore [its permissions](../security.md#the-managers-permissions). Otherwise change the spec or the policy.",
      },
      {
        reasons: ['AdmissionFailed'],
        on: ['Ready', 'Event'],
        meaning: 'The API server could not call an admission webhook, so it refused a write.',
        action:
          'Repair the webhook that the message names. If its operator has been uninstalled, delete its webhook configuration.',
      },
      {
        reasons: ['NameConflict'],
        on: ['Ready', 'Event'],
        meaning:
          'An object that Tutti must create has the name of an object that belongs to somebody else. Tutti leaves that object alone.',
        action: 'Delete the object that the message names, or give your own object another name.',
      },
      {
        reasons: ['NamespaceTerminating'],
        on: ['Ready', 'Event'],
        meaning: 'The namespace is being deleted, so nothing can be created in it.',
        action: 'Wait until the namespace has gone, or create the object in another namespace.',
      },
    ],
  },
  {
    title: 'Fields, edits of children, and restores',
    entries: [
      {
        reasons: ['UnknownField'],
        on: ['FieldsIgnored', 'Event'],
        class: 'warning',
        meaning:
          'The spec has [a field that Kubernetes does not know](../stray-fields.md), often a misspelt one. The pods run without it.',
        action: 'Correct or remove the fields that the message names.',
      },
      {
        reasons: ['AllFieldsKnown'],
        on: ['FieldsIgnored'],
        class: 'info',
        meaning: 'Kubernetes knows every field of the spec again.',
        action: 'Nothing.',
      },
      {
        reasons: ['SchemaUnavailable'],
        on: ['Ready', 'Event'],
        meaning:
          "The spec has unknown fields, and the manager cannot read the API server's OpenAPI document to tell which to leave out.",
        action:
          "Correct or remove the fields that the condition `FieldsIgnored` names. The manager's log says why the document cannot be read.",
      },
      {
        reasons: ['FieldConflict'],
        on: ['FieldConflict', 'Event'],
        class: 'warning',
        meaning:
          'Somebody has changed an object that Tutti made, so that it differs from the spec. Tutti [leaves that change](../architecture.md#children). The message names the field and who changed it.',
        action: 'Undo the change, or put the same value into the spec.',
      },
      {
        reasons: ['NoConflict'],
        on: ['FieldConflict'],
        class: 'info',
        meaning: 'No object that Tutti made conflicts with the spec any more.',
        action: 'Nothing.',
      },
      {
        reasons: ['FieldOverwritten'],
        on: ['Event'],
        class: 'warning',
        meaning:
          "Tutti has overwritten somebody else's value in an object that it made, because the spec changed that field or a guarantee depends on it.",
        action:
          'Make such changes in the spec, and stop the tool that the message names from writing the field.',
      },
      {
        reasons: ['Relocated'],
        on: ['Event'],
        class: 'warning',
        meaning:
          'The object was [restored into another namespace](../controllers/restores.md#into-another-namespace), and its spec has addresses in the old one. The pods get addresses in the new one.',
        action:
          'Update the addresses in the spec. To use them as they are written, set the annotation that the message names to the new namespace alone.',
      },
    ],
  },
];
