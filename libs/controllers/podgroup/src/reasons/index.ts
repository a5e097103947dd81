import type { ReasonCatalogue } from '@tutti/runtime';
import { PHASES, QUEUE } from './groups.ts';
import { JOBS_AND_PODS, QUORUM } from './workloads.ts';

export const PODGROUP_REASONS: ReasonCatalogue = {
  intro:
    "While a gang is held, its PodGroup's `Ready` repeats the reason of `Admitted`. The Events come from the source `PodGroupController`.",
  groups: [PHASES, QUEUE, QUORUM, JOBS_AND_PODS],
  neverShown: [
    // Only its message is shown, as part of `Admitted`.
    'TemplateMissing',
    // The status allows this phase, and Tutti never writes it.
    'Unknown',
    // These are about pods that Tutti makes itself, and specs that embed Kubernetes' types.
    'PodNotReady',
    'ReplacementBackOff',
    'FailedCreate',
    'UnknownField',
    'AllFieldsKnown',
    'SchemaUnavailable',
    'Relocated',
    // A member that has failed is named in the message of `WaitingForMembers` or `Failed`.
    'PodFailed',
  ],
};
