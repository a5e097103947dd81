import { Pods } from '@tutti/kube';
import { allow, type AuthorRight } from '@tutti/runtime';
import { LegacyPodGroups, PodGroups } from '../kinds.ts';
import { REQUEUE_ANNOTATION } from './annotations.ts';

const needs = allow(Pods, ['delete']);
const because = "It can have Tutti delete the group's members, which may be somebody else's.";

const requeue = {
  path: `metadata.annotations[${REQUEUE_ANNOTATION}]`,
  default: 'false',
  with: ['spec.scheduleTimeoutSeconds', 'spec.minMember'],
};

const record = [
  {
    path: 'status.admission.members',
    with: [
      'status.admission.state',
      'status.admission.time',
      'status.admission.quorum',
      'spec.scheduleTimeoutSeconds',
    ],
  },
  'status.admission.timeoutTime',
];

export const AUTHOR_RIGHTS: AuthorRight[] = [
  { kind: PodGroups, fields: [requeue], needs, because },
  // With no status subresource, whoever writes the group writes the record that Tutti acts on.
  { kind: LegacyPodGroups, fields: [requeue, ...record], needs, because },
];
