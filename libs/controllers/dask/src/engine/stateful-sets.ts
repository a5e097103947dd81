import { isDeleting, type Pod, Pods, resourcePath, type StatefulSet, StatefulSets } from '@tutti/kube';
import {
  attempt,
  byNamespace,
  type Cache,
  cacheOf,
  Children,
  contains,
  controllerOf,
  isControlledBy,
  ObjectMemory,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { isEdited, metadataOf } from './child-metadata.ts';
import { type Owned, REVISION_KEY, type Role, type Template } from './model.ts';
import { hasLabels } from './pods.ts';
import { ordinalOf } from './workers/choice.ts';

/** A pod that is missing for less time is merely on its way. */
const MISSING_MS = 5_000;
const RECHECK_MS = 15_000;

export const RETENTION = { whenDeleted: 'Delete', whenScaled: 'Retain' };

export interface WantedSet extends Owned {
  role: Role;
  /** Without it nothing is created, and the stored template stays. */
  template?: Template;
  /** For a new set. */
  replicas: number;
  /** What is put back whenever it differs. */
  fixed: Pick<NonNullable<StatefulSet['spec']>, 'replicas' | 'updateStrategy'>;
}

export interface KeptSet {
  /** Present only if the owner has it. */
  set?: StatefulSet;
  pods: Pod[];
  /** Its template was changed in this pass. */
  edited: boolean;
  failure?: Problem;
  /** Why it lacks a pod. */
  trouble?: Problem;
  requeueAfterMs?: number;
}

/** Keeps a StatefulSet's template and settings. It is replaced whole, like the scheduler's Service. */
@injectable()
export class StatefulSetKeeper {
  private readonly gaps = new ObjectMemory(4 * RECHECK_MS, () => ({ since: Date.now() }));

  constructor(
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
  ) {}

  async ensure(context: ReconcileContext, wanted: WantedSet): Promise<KeptSet> {
    const { owner, ownerKind, role } = wanted;
    const plan = { owner, ownerKind, name: role.name, adoptable: hasLabels(role.labels) };
    let stored: StatefulSet | undefined;
    let set: StatefulSet | undefined;
    let conflict: Problem | undefined;
    const refusal = await attempt(`write StatefulSet ${role.name}`, async () => {
      set = stored = await this.children.find(context, { ...plan, kind: StatefulSets, cache: this.sets });
      conflict = stored && wanted.template && claimConflict(stored, wanted.template);
      const template = conflict ? undefined : wanted.template;
      const replicas = stored ? wanted.replicas : this.firstSize(wanted);
      set = await write(context, { ...wanted, template, replicas }, stored);
    });
    const failure = refusal ?? conflict;
    if (!set || !isControlledBy(set, owner)) return { pods: [], edited: false, failure };
    const pods = this.pods.ownedBy(set);
    const edited = stored !== undefined && revisionOf(stored) !== revisionOf(set);
    return { set, pods, edited, failure, ...(await this.explainMissing(context, set, pods)) };
  }

  /** A new set adopts the pods that an earlier one left, and would delete those past its size unretired. */
  private firstSize({ owner, role, replicas }: WantedSet): number {
    const orphans = this.pods
      .lookup(byNamespace, owner.metadata.namespace ?? '')
      .filter((pod) => !controllerOf(pod) && pod.metadata.name === `${role.name}-${ordinalOf(pod)}`)
      .filter(hasLabels(role.labels));
    return orphans.reduce((size, pod) => Math.max(size, ordinalOf(pod) + 1), replicas);
  }

  /** A StatefulSet tells of a refused pod in Events alone, so the same pod is tried here in a dry run. */
  private async explainMissing(
    { client }: ReconcileContext,
    set: StatefulSet,
    pods: readonly Pod[],
  ): Promise<Pick<KeptSet, 'trouble' | 'requeueAfterMs'>> {
    const { metadata, spec } = set;
    const names = new Set(pods.map((pod) => pod.metadata.name));
    const name = Array.from({ length: spec?.replicas ?? 0 }, (_, index) => `${metadata.name}-${index}`).find(
      (each) => !names.has(each),
    );
    if (!spec || name === undefined) {
      this.gaps.forget(set);
      return {};
    }
    const { since } = this.gaps.open(set);
    const wait = since + MISSING_MS - Date.now();
    // Its own count lets a new leader report a lasting refusal at once, and so leave the status as it is.
    const isShort = isObserved(set) && (set.status?.replicas ?? 0) < (spec.replicas ?? 0);
    if (wait > 0 && !isShort) return { requeueAfterMs: wait };

    const claims = (spec.volumeClaimTemplates ?? []).map(({ metadata: claim }) => ({
      name: claim?.name,
      persistentVolumeClaim: { claimName: `${claim?.name ?? ''}-${name}` },
    }));
    const volumes = (spec.template.spec?.volumes ?? []).filter(
      (volume) => !claims.some((claim) => claim.name === volume.name),
    );
    const body = {
      metadata: { ...spec.template.metadata, name },
      spec: { ...spec.template.spec, volumes: [...claims, ...volumes] },
    };
    const path = resourcePath(Pods, { namespace: metadata.namespace });
    const refusal = await attempt(`create pod ${name}`, () =>
      client.request({ method: 'POST', path, query: { dryRun: 'All' }, body }),
    );
    // The pod may have been made meanwhile.
    if (wait > 0 && refusal?.reason === 'NameConflict') return { requeueAfterMs: wait };
    const unexplained = `StatefulSet ${metadata.name} has not created pod ${name}. Its Events say why`;
    const isOverdue = Date.now() - since > 2 * RECHECK_MS;
    return {
      trouble: refusal ?? (isOverdue ? new Problem('FailedCreate', unexplained) : undefined),
      requeueAfterMs: RECHECK_MS,
    };
  }
}

/** Whether its controller has acted on its present spec. */
export function isObserved({ metadata, status }: StatefulSet): boolean {
  return (status?.observedGeneration ?? 0) >= (metadata.generation ?? 0);
}

/** Of the pods that it makes now. Those of an upstream operator's template have none. */
export function revisionOf({ spec }: StatefulSet): string | undefined {
  return spec?.template.metadata?.labels?.[REVISION_KEY];
}

async function write(
  { client }: ReconcileContext,
  { owner, role, template, replicas, fixed }: WantedSet,
  stored: StatefulSet | undefined,
): Promise<StatefulSet | undefined> {
  const marks = { ...role.marks, labels: { ...role.marks?.labels, ...template?.pod.metadata.labels } };
  const metadata = metadataOf(owner, { ...role, marks: template && marks }, stored, template?.revision);
  const settings = { ...fixed, persistentVolumeClaimRetentionPolicy: RETENTION };
  const pod = template && {
    ...template.pod,
    metadata: {
      ...template.pod.metadata,
      labels: { ...template.pod.metadata.labels, [REVISION_KEY]: template.revision },
    },
  };
  if (!stored?.spec) {
    if (!pod) return undefined;
    const spec = {
      replicas,
      ...settings,
      serviceName: role.name,
      podManagementPolicy: 'Parallel',
      selector: { matchLabels: role.labels },
      template: pod,
      volumeClaimTemplates: template.claims,
    };
    return client.create(StatefulSets, { metadata, spec });
  }
  if (isDeleting(stored) || contains(stored, { metadata, spec: settings })) return stored;
  const edit = pod && isEdited(stored, template.revision) && { template: pod };
  return client.update(StatefulSets, { metadata, spec: { ...stored.spec, ...settings, ...edit } });
}

/** The pod template may mount the new claims, so it waits with them. Scaling goes on. */
function claimConflict({ metadata, spec }: StatefulSet, { claims = [] }: Template): Problem | undefined {
  const stored = spec?.volumeClaimTemplates ?? [];
  const essence = claims.map((claim) => ({ metadata: { name: claim.metadata.name }, spec: claim.spec }));
  if (stored.length === claims.length && contains(stored, essence)) return undefined;
  const message =
    `The volume claim templates of StatefulSet ${metadata.name} cannot change, so no edit reaches its pods. ` +
    'Revert them, or delete the StatefulSet with --cascade=orphan';
  return new Problem('ImmutableClaimTemplates', message, { terminal: true });
}
