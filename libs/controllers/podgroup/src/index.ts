import { Pods } from '@tutti/kube';
import { allow, type ControllerDescriptor, type Feature, tallies } from '@tutti/runtime';
import { DisabledAdmitter, QuorumAdmitter, CapacityAdmitter } from './admission/admitter.ts';
import { AUTHOR_RIGHTS } from './admission/author-rights.ts';
import { CapacityQueue } from './admission/queue.ts';
import { APIS } from './apis.ts';
import { JOB_LABEL_PERMISSIONS, jobLabelReconciler } from './job-label/reconciler.ts';
import { groupMetrics, WaitMetrics } from './metrics.ts';
import { reconcilerFor } from './reconciler.ts';
import { NODES, USAGE } from './capacity/tallies.ts';

// A feature's reconcilers take the place of the earlier ones, which have the same names.
const admission: Feature = {
  name: 'admission',
  description: 'Holds pods with the gate tutti.operator/gang until their whole gang can start.',
  enabledByDefault: true,
  reconcilers: [...APIS.map((api) => reconcilerFor(api, QuorumAdmitter)), jobLabelReconciler],
  permissions: [allow(Pods, ['patch', 'delete']), ...JOB_LABEL_PERMISSIONS],
  authorRights: AUTHOR_RIGHTS,
};

const roomCheck: Feature = {
  name: 'roomCheck',
  description:
    'Admits a gang only when the nodes have room for it. It reads pods, nodes and what else decides placement in the whole cluster, whichever namespaces are managed.',
  enabledByDefault: true,
  requires: admission.name,
  reconcilers: APIS.map((api) => reconcilerFor(api, CapacityAdmitter, [tallies(USAGE), tallies(NODES)])),
  services: [CapacityQueue],
};

export const podgroup: ControllerDescriptor = {
  name: 'podgroup',
  description: 'Starts gangs all at once and reports on PodGroups, in both API groups of scheduler-plugins.',
  kinds: APIS.map(({ kind }) => kind),
  reconcilers: APIS.map((api) => reconcilerFor(api, DisabledAdmitter)),
  // For the record of a group's end.
  permissions: APIS.map(({ kind }) => allow(kind, ['patch'])),
  services: [WaitMetrics],
  metrics: APIS.map(groupMetrics),
  eventSource: 'PodGroupController',
  features: [admission, roomCheck],
};
