import { isDeleting, type Job, Jobs, type KubeObject, type Pod, Pods, StatefulSets } from '@tutti/kube';
import { controllerOf } from '../objects/owners.ts';
import { isPodLive } from '../pods/pod-state.ts';
import { type BuiltInControllers, isWorkload, type Workload } from './built-in-controllers.ts';
import { differences, unmetIn } from './differences.ts';
import type { Entry, Overlay } from './overlay.ts';
import type { Restart } from './report.ts';
import { asStored } from './server-defaults.ts';

/** Fields that differ between any two pods, or that only record which revision a pod has. */
const INCIDENTAL = /^spec\.hostname$|\.serviceAccount$|tutti\.operator\/|\[TUTTI_\w*REVISION\]/;

export interface Disruption extends Restart {
  /** The written object that it follows from. */
  entry: Entry;
}

/** Whether the plan would end a pod that runs now, or is yet to. */
export function endsLivePod({ resource, before, after }: Entry): boolean {
  if (resource.kind !== Pods.kind || !before || !isPodLive(before as Pod)) return false;
  return after?.metadata.uid !== before.metadata.uid || isDeleting(after);
}

/** Every way in which the overlay's writes end pods of the cluster. */
export async function disruptionsOf(overlay: Overlay, kubernetes: BuiltInControllers): Promise<Disruption[]> {
  const entries = overlay.all();
  // By the uid of a controller: a pod that it gets.
  const successors = new Map(
    entries.flatMap(({ resource, before, after }) =>
      resource.kind === Pods.kind && after && after.metadata.uid !== before?.metadata.uid
        ? [[controllerOf(after)?.uid, after as Pod] as const]
        : [],
    ),
  );
  const deleted = new Set(
    entries.flatMap(({ before }) => (before && isDeleting(before) ? before.metadata.uid : [])),
  );
  const disruptions: Disruption[] = [];
  for (const entry of entries) {
    const found = endsLivePod(entry)
      ? await ofDeletedPod(entry, successors, deleted, overlay)
      : await ofWorkload(entry, kubernetes);
    if (found?.pods.length) disruptions.push({ ...found, entry });
  }
  return disruptions;
}

async function ofDeletedPod(
  { key, before, cause }: Entry,
  successors: ReadonlyMap<string | undefined, Pod>,
  deleted: ReadonlySet<string>,
  overlay: Overlay,
): Promise<Restart> {
  const pod = before as Pod;
  const pods = [key.name];
  const owner = controllerOf(cause?.before ?? pod);
  const replaced = (reason: string, spec: unknown): Restart => {
    const fields = unmetIn(pod.spec, asStored(spec, pod.spec), 'spec').filter(
      (path) => !INCIDENTAL.test(path),
    );
    return { action: 'replace', pods, reason, fields };
  };
  if (cause?.after) return { action: 'remove', pods, reason: `${nameOf(cause)} would be scaled down` };
  if (cause?.before && isDeleting(cause.before))
    return {
      action: 'remove',
      pods,
      reason: `${nameOf(cause)} is being deleted, and Tutti would release its finalizer`,
    };
  if (owner && deleted.has(owner.uid))
    return {
      action: 'remove',
      pods,
      reason: `${owner.kind} ${owner.name} is being deleted, and Tutti would delete its pods`,
    };
  const successor = owner && successors.get(owner.uid);
  if (successor)
    return replaced('Tutti would replace them with pods made from the present spec', successor.spec);
  if (cause)
    return {
      action: 'remove',
      pods,
      reason: `Tutti would delete their ${cause.resource.kind}, and make no pods in their place`,
    };
  if (owner?.kind === StatefulSets.kind) {
    const { after: set } = await overlay.entryOf(StatefulSets, {
      namespace: key.namespace,
      name: owner.name,
    });
    return replaced(
      `Tutti would delete them, and StatefulSet ${owner.name} would make them again`,
      set?.spec?.template.spec,
    );
  }
  return { action: 'remove', pods, reason: 'Tutti would delete them, and make no pods in their place' };
}

async function ofWorkload(entry: Entry, kubernetes: BuiltInControllers): Promise<Restart | undefined> {
  const { resource, before, after } = entry;
  if (!before || !after) return undefined;
  const livePods = async (): Promise<string[]> =>
    (await kubernetes.podsOf(before))
      .filter((pod) => pod.before && isPodLive(pod.before) && !endsLivePod(pod))
      .map(({ key }) => key.name);
  if (resource.kind === Jobs.kind && isSuspended(after) && !isSuspended(before))
    return { action: 'remove', pods: await livePods(), reason: `${nameOf(entry)} would be suspended` };
  if (!isWorkload(resource)) return undefined;
  const [old, next] = [(before as Workload).spec, (after as Workload).spec];
  if (entry.rollsOut) {
    const fields = differences(old?.template, next?.template, 'spec.template').filter(
      (path) => !INCIDENTAL.test(path),
    );
    return {
      action: 'replace',
      pods: await livePods(),
      reason: `The pod template of ${nameOf(entry)} would change`,
      fields,
    };
  }
  const size = next?.replicas ?? 1;
  if (size >= (old?.replicas ?? 1)) return undefined;
  const pods = await livePods();
  if (pods.length <= size) return undefined;
  return {
    action: 'remove',
    pods,
    count: pods.length - size,
    reason: `${nameOf(entry)} would be scaled down`,
  };
}

function isSuspended(job: KubeObject): boolean {
  return (job as Job).spec?.suspend === true;
}

function nameOf({ resource, key }: Entry): string {
  return `${resource.kind} ${key.name}`;
}
