import type { ReasonCatalogue } from '@tutti/runtime';
import { EVENTS, HELD, PROGRESS } from './progress.ts';
import { AGENT, COMMANDS } from './failures.ts';
import { STRUCTURE, UPGRADES } from './refusals.ts';

export const RUNTIMETASKGROUP_REASONS: ReasonCatalogue = {
  intro:
    '`Ready` is true only once the work has succeeded. A RuntimeTaskGroup repeats what its task waits for, and an Operation repeats what its current group says. These kinds are cluster-scoped, so their Events are in the namespace `default`. They come from `operation-controller`, `runtime-taskgroup-controller` and `runtime-task-controller`.',
  groups: [PROGRESS, HELD, EVENTS, COMMANDS, AGENT, UPGRADES, STRUCTURE],
  neverShown: [
    // A fault of the agent's pod is quoted in the message of `AgentNotReady`.
    'Unschedulable',
    'ImagePullBackOff',
    'CrashLoopBackOff',
    'CreateContainerConfigError',
    'CreateContainerError',
    'RunContainerError',
    'InvalidImageName',
    'ErrImageNeverPull',
    'PodFailed',
    'PodNotReady',
    'ReplacementBackOff',
    'FailedCreate',
    // No spec embeds Kubernetes' types or has a namespace, and no child is changed once it is made.
    'UnknownField',
    'AllFieldsKnown',
    'SchemaUnavailable',
    'Relocated',
    'FieldConflict',
    'NoConflict',
    'FieldOverwritten',
  ],
};
