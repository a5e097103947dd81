import {
  apiVersionOf,
  ConfigMaps,
  Deployments,
  HorizontalPodAutoscalers,
  NetworkPolicies,
  PodDisruptionBudgets,
  Pods,
  type Resource,
  RoleBindings,
  Roles,
  ServiceAccounts,
  Services,
  StatefulSets,
} from '@tutti/kube';
import { namedKind, repositoryPath } from '@tutti/testing';
import { kindsIn, nameOf } from '../upgrade/cluster-state.ts';

/** Every custom kind that Tutti serves. */
export const SERVED: Resource[] = kindsIn(repositoryPath('crds'));

function served(prefix: string): Resource {
  const kind = SERVED.find((each) => nameOf(each).startsWith(prefix));
  if (!kind) throw new Error(`There is no CRD for ${prefix}`);
  return kind;
}

export const CharmClusters = served('clusters.dask');
export const DominoClusters = served('daskclusters.distributed');
export const DaskClusters = served('daskclusters.kubernetes');
export const WorkerGroups = served('daskworkergroups');
export const DaskAutoscalers = served('daskautoscalers');
export const DaskJobs = served('daskjobs');
export const PodGroups = served('podgroups.scheduling.x-k8s');
export const LegacyPodGroups = served('podgroups.scheduling.sigs');
export const DSWorkers = served('dsworkers');
export const DSMasters = served('dsmasters');
export const DSApis = served('dsapis');
export const DSAlerts = served('dsalerts');
export const Tasks = served('runtimetasks');
export const TaskGroups = served('runtimetaskgroups');
export const Operations = served('operations');
export const PeerAuthentications = namedKind('security.istio.io/v1beta1', 'PeerAuthentication');

export const ALL_KINDS: Resource[] = [
  ...SERVED,
  ConfigMaps,
  Deployments,
  HorizontalPodAutoscalers,
  NetworkPolicies,
  PeerAuthentications,
  PodDisruptionBudgets,
  Pods,
  RoleBindings,
  Roles,
  ServiceAccounts,
  Services,
  StatefulSets,
];

export function kindOf(object: { apiVersion: string; kind: string }): Resource {
  const kind = ALL_KINDS.find(
    (each) => each.kind === object.kind && apiVersionOf(each) === object.apiVersion,
  );
  if (!kind) throw new Error(`${object.kind} in ${object.apiVersion} is not in ALL_KINDS`);
  return kind;
}

export const PEER_AUTHENTICATION_CRD = {
  metadata: { name: nameOf(PeerAuthentications) },
  spec: {
    group: PeerAuthentications.group,
    scope: 'Namespaced',
    names: { kind: PeerAuthentications.kind, plural: PeerAuthentications.plural },
    versions: [
      {
        name: PeerAuthentications.version,
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
};
