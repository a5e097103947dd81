import { Pods } from '@tutti/kube';
import { allow, type ControllerDescriptor, type Feature } from '@tutti/runtime';
import { DisabledAdmitter } from './admission/admitter.ts';
import { AUTHOR_RIGHTS } from './admission/author-rights.ts';
import { gateAdmitter } from './admission/gate-admitter.ts';
import { RoomCheckOff, RoomCheckOn } from './admission/room-check.ts';
import { APIS } from './apis.ts';
import { ClusterCache } from './cluster/cache.ts';
import { CLUSTER_WATCHES } from './cluster/tallies.ts';
import { JOB_LABEL_PERMISSIONS, jobLabelReconciler } from './job-label/reconciler.ts';
import { groupMetrics, WaitMetrics } from './metrics.ts';
import { CLAIM_WATCHES, ClaimFilters } from './placement/claims/claim-filters.ts';
import { Evictor, PREEMPTION_PERMISSIONS } from './preemption/evictor.ts';
import { Preemption, PREEMPTION_WATCHES } from './preemption/preemption.ts';
import { CapacityQueue } from './queue/capacity-queue.ts';
import { QUORUM_PERMISSIONS, QuorumReviewer, quorumWatches } from './quorum/reviewer.ts';
import { reconcilerFor } from './reconciler.ts';
import { SCALE_UP_PERMISSIONS, SCALE_UP_SETTINGS, ScaleUp, scaleUpWatches } from './scale-up/scale-up.ts';
import { TAKEOVER } from './takeover.ts';
import { READY_CLASSES } from './reasons/classes.ts';

// A feature's reconcilers take the place of the earlier ones, which have the same names.
const admission: Feature = {
  name: 'admission',
  description: 'Holds pods with the gate tutti.operator/gang until their whole gang can start.',
  enabledByDefault: true,
  reconcilers: [
    ...APIS.map((api) => reconcilerFor(api, gateAdmitter(api, RoomCheckOff), quorumWatches(api))),
    jobLabelReconciler,
  ],
  permissions: [
    allow(Pods, ['patch', 'delete']),
    allow(Pods, ['patch'], { subresource: 'status' }),
    ...QUORUM_PERMISSIONS,
    ...JOB_LABEL_PERMISSIONS,
  ],
  services: [QuorumReviewer],
  authorRights: AUTHOR_RIGHTS,
};

const roomCheck: Feature = {
  name: 'roomCheck',
  description:
    'Admits a gang only when the nodes have room for it. For this, Tutti reads pods, nodes, volumes ' +
    'and devices in the whole cluster, even if it manages only some namespaces.',
  enabledByDefault: true,
  requires: admission.name,
  reconcilers: APIS.map((api) =>
    reconcilerFor(api, gateAdmitter(api, RoomCheckOn), [
      ...quorumWatches(api),
      ...CLUSTER_WATCHES,
      ...CLAIM_WATCHES,
      ...PREEMPTION_WATCHES,
      ...scaleUpWatches(api),
    ]),
  ),
  permissions: [...PREEMPTION_PERMISSIONS, ...SCALE_UP_PERMISSIONS],
  services: [ClusterCache, ClaimFilters, Preemption, Evictor, CapacityQueue, ScaleUp],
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
  settings: SCALE_UP_SETTINGS,
  takeover: TAKEOVER,
  features: [admission, roomCheck],
  readyClasses: READY_CLASSES,
};

export { PODGROUP_REASONS } from './reasons/index.ts';
