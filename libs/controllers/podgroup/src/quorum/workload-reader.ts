import {
  Deployments,
  Events,
  isDeleting,
  type KubeClient,
  type Labels,
  ReplicaSets,
  StatefulSets,
} from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import { APIS } from '../apis.ts';
import { type Refusal, refusalOf } from './refusals.ts';
import { replicaSetWorkload, statefulSetWorkload, type Workload } from './workloads.ts';

export const FIRST_RECHECK_MS = 2_000;
export const MAX_RECHECK_MS = 120_000;
/** No group makes do with an older read. */
const KEEP_MS = 30_000;

/** The last `FailedCreate` Event of each workload, by its uid. Jobs and StatefulSets have no condition for it. */
export type Refusals = ReadonlyMap<string, Refusal & { at: number }>;

/**
 * Reads on demand, since only a gang that stands still needs any of this, and a watch would have to see every
 * Deployment and Event of the cluster. The groups of a namespace share each read.
 */
export class WorkloadReader {
  private readonly workloads = new SharedReads(readWorkloads);
  private readonly refusals = new SharedReads(readRefusals);

  /** The ReplicaSets and StatefulSets whose templates name any group, as of `notBefore` or later. */
  workloadsIn(client: KubeClient, namespace: string, notBefore: number): Promise<Workload[]> {
    return this.workloads.get(client, namespace, notBefore);
  }

  refusalsIn(client: KubeClient, namespace: string, notBefore: number): Promise<Refusals> {
    return this.refusals.get(client, namespace, notBefore);
  }
}

class SharedReads<T> {
  private readonly reads = new Map<string, { at: number; value: Promise<T> }>();

  constructor(private readonly read: (client: KubeClient, namespace: string) => Promise<T>) {}

  get(client: KubeClient, namespace: string, notBefore: number): Promise<T> {
    const last = this.reads.get(namespace);
    if (last && last.at >= notBefore) return last.value;
    const value = this.read(client, namespace);
    this.reads.set(namespace, { at: Date.now(), value });
    const forget = (): void => {
      if (this.reads.get(namespace)?.value === value) this.reads.delete(namespace);
    };
    value.catch(forget);
    setTimeout(forget, KEEP_MS).unref();
    return value;
  }
}

function namesGroup(labels: Labels | undefined): boolean {
  return APIS.some(({ label }) => labels?.[label]);
}

async function readWorkloads(client: KubeClient, namespace: string): Promise<Workload[]> {
  const [replicaSets, statefulSets] = await Promise.all([
    client.list(ReplicaSets, { namespace }, (set) =>
      namesGroup(set.spec?.template?.metadata?.labels) && set.spec?.replicas !== 0 && !isDeleting(set)
        ? set
        : undefined,
    ),
    client.list(StatefulSets, { namespace }, (set) =>
      namesGroup(set.spec?.template.metadata?.labels) && !isDeleting(set)
        ? statefulSetWorkload(set)
        : undefined,
    ),
  ]);
  const owners = new Set(replicaSets.flatMap((set) => controllerOf(set)?.uid ?? []));
  const deployments =
    owners.size > 0
      ? await client.list(Deployments, { namespace }, (each) =>
          owners.has(each.metadata.uid) ? each : undefined,
        )
      : [];
  const byUid = new Map(deployments.map((each) => [each.metadata.uid, each]));
  return [
    ...replicaSets.map((set) => replicaSetWorkload(set, byUid.get(controllerOf(set)?.uid ?? ''))),
    ...statefulSets,
  ];
}

async function readRefusals(client: KubeClient, namespace: string): Promise<Refusals> {
  const refusals = await client.list(
    Events,
    { namespace, fieldSelector: 'reason=FailedCreate' },
    (event) => ({
      ...refusalOf(event.message ?? ''),
      uid: event.involvedObject.uid ?? '',
      at: Date.parse(event.lastTimestamp ?? event.metadata.creationTimestamp),
    }),
  );
  return new Map(refusals.sort((a, b) => a.at - b.at).map((each) => [each.uid, each]));
}
