import { type Pod, Pods, resourcePath, type StatefulSet, StatefulSets } from '@tutti/kube';
import {
  attempt,
  byNamespace,
  type Cache,
  cacheOf,
  type Child,
  type ChildPlan,
  Children,
  contains,
  controllerOf,
  isControlledBy,
  Problem,
  type ReconcileContext,
  REVISION_KEY,
  type Wanted,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { keptBy, metadataOf } from './children.ts';
import type { GroupReport, Owned, Role, Template } from './model.ts';
import { hasLabels } from './pods.ts';
import { mayBeRestored, restoredSetTemplate } from './restored-templates.ts';
import { isRevisionOf } from './revisions.ts';
import type { TemplateUpdate } from './runners.ts';
import { BASELINE_KEY, recordedPod } from './wanted-metadata.ts';
import { ordinalOf } from './workers/choice.ts';

/** A pod that is missing for less time is merely on its way. */
const MISSING_MS = 5_000;
const RECHECK_MS = 15_000;

export const RETENTION = { whenDeleted: 'Delete', whenScaled: 'Retain' };

const IMMUTABLE = [
  'spec.selector',
  'spec.serviceName',
  'spec.podManagementPolicy',
  'spec.volumeClaimTemplates',
];
/** On a set that replaces no pod by itself: a digest of the pod template that was last written. */
export const TEMPLATE_KEY = 'tutti.operator/template';

/** The set's own fields that are made from the template. */
const FROM_TEMPLATE = [
  'metadata.labels',
  ...[REVISION_KEY, TEMPLATE_KEY, BASELINE_KEY].map((key) => `metadata.annotations.${key}`),
];

export interface FoundSet {
  /** The owner has it, or may adopt it. */
  stored?: StatefulSet;
  /** Its name is taken. */
  problem?: Problem;
}

export interface SetSettings {
  /** Without it nothing is created, and the stored template stays. */
  source?: TemplateUpdate & { template: Template };
  replicas: number;
  updateStrategy: 'OnDelete' | 'RollingUpdate';
  annotations?: Record<string, string>;
  enforce: readonly string[];
  keep?: readonly string[];
}

export interface WrittenSet {
  /** Present only if the owner has it. */
  set?: StatefulSet;
  /** An edit has just been written to its pod template. */
  rolledOut?: boolean;
  problem?: Problem;
}

/** Reads and writes the StatefulSet of a scheduler or a group of workers. */
@injectable()
export class RoleStatefulSets {
  constructor(
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
  ) {}

  async find(context: ReconcileContext, role: Role & Owned): Promise<FoundSet> {
    const found: FoundSet = {};
    found.problem = await attempt(`read StatefulSet ${role.name}`, async () => {
      found.stored = await this.children.find(context, { ...childOf(role), cache: this.sets });
    });
    return found;
  }

  /** Whether another controller has set its size so often that Tutti no longer changes it. */
  isSizePinned(context: ReconcileContext, role: Role & Owned, set: StatefulSet): Promise<boolean> {
    return this.children.hasGivenWay(context, childOf(role), set, 'replicas');
  }

  podsOf(set: StatefulSet): Pod[] {
    return this.pods.ownedBy(set);
  }

  /** The pods that a new set of this role would adopt. */
  orphansOf({ owner, name, labels }: Role & Owned): Pod[] {
    return this.pods
      .lookup(byNamespace, owner.metadata.namespace ?? '')
      .filter((pod) => !controllerOf(pod) && pod.metadata.name === `${name}-${ordinalOf(pod)}`)
      .filter(hasLabels(labels));
  }

  /** Fails with a conflict if the set has changed since it was found. A template that cannot be used holds up nothing else. */
  async write(
    context: ReconcileContext,
    role: Role & Owned,
    { stored, problem: taken }: FoundSet,
    settings: SetSettings,
  ): Promise<WrittenSet> {
    if (taken) return { problem: taken };
    let set = stored;
    const write = (source: SetSettings['source']): Promise<Problem | undefined> =>
      attempt(`write StatefulSet ${role.name}`, async () => {
        if (!stored && !source) return;
        const wanted = statefulSetOf(role, { ...settings, source }, stored);
        const restored = !stored && source && (await this.asRestored(context, role, wanted, source.template));
        const plan: ChildPlan<StatefulSet> = {
          ...childOf(role),
          wanted: () => restored || wanted,
          rollOut: () => source?.write !== undefined,
          keep: [...IMMUTABLE, ...(source ? keptBy(source) : FROM_TEMPLATE), ...(settings.keep ?? [])],
          enforce: settings.enforce,
        };
        set = await this.children.write(context, plan, stored);
      });

    const { source } = settings;
    const conflict = stored && source && claimConflict(stored, source.template);
    const problem = conflict ?? (await write(source));
    if (problem && (conflict ?? source?.write)) await write(undefined);
    if (!set || !isControlledBy(set, role.owner)) return { problem };
    return { set, problem, rolledOut: stored && templateRevision(stored) !== templateRevision(set) };
  }

  /** A StatefulSet tells of a refused pod in Events alone, so the same pod is tried here in a dry run. */
  async explainMissingPod(
    { client }: ReconcileContext,
    set: StatefulSet,
    pods: readonly Pod[],
  ): Promise<Pick<GroupReport, 'warning' | 'requeueAfterMs'>> {
    const { metadata, spec, status } = set;
    const names = new Set(pods.map((pod) => pod.metadata.name));
    const name = Array.from({ length: spec?.replicas ?? 0 }, (_, index) => `${metadata.name}-${index}`).find(
      (each) => !names.has(each),
    );
    // While the set counts more pods than the cache has, one of them is about to be updated.
    if (!spec || name === undefined || (status?.replicas ?? 0) > pods.length) return {};

    // Caches drop `managedFields`, which tell when its spec or its count of pods last changed.
    const writes = (await client.find(StatefulSets, metadata))?.metadata.managedFields ?? [];
    const times = [metadata.creationTimestamp, ...writes.flatMap(({ time }) => time ?? [])];
    const missingForMs = Date.now() - Math.max(...times.map((time) => Date.parse(time)));
    const wait = MISSING_MS - missingForMs;
    if (wait > 0 && !isObserved(set)) return { requeueAfterMs: wait };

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
    const isOverdue = missingForMs > 2 * RECHECK_MS;
    return {
      warning: refusal ?? (isOverdue ? new Problem('FailedCreate', unexplained) : undefined),
      requeueAfterMs: RECHECK_MS,
    };
  }

  /** A new set as it must be for the pods that were restored before it to count as up to date. */
  private async asRestored(
    { client }: ReconcileContext,
    role: Role & Owned,
    { metadata, spec }: Wanted<StatefulSet>,
    template: Template,
  ): Promise<Wanted<StatefulSet> | undefined> {
    const orphans = mayBeRestored(role.owner) ? this.orphansOf(role) : [];
    if (!spec || !orphans[0]) return undefined;
    if (spec.updateStrategy?.type === 'RollingUpdate') {
      const restored = await restoredSetTemplate(client, orphans[0]);
      if (!restored) return undefined;
      const annotations = { ...metadataOf(role).annotations, ...restored.annotations };
      return { metadata: { ...metadata, annotations }, spec: { ...spec, template: restored.template } };
    }
    // Workers go by their label alone. Their old template could give a new pod the old namespace's scheduler.
    const current = orphans.find((pod) => isRevisionOf(template, pod.metadata.labels?.[REVISION_KEY]));
    if (!current) return undefined;
    const revision = current.metadata.labels?.[REVISION_KEY];
    const { [REVISION_KEY]: _present, ...others } = spec.template.metadata?.labels ?? {};
    const labels = { ...others, ...(revision && { [REVISION_KEY]: revision }) };
    return {
      metadata,
      spec: { ...spec, template: { ...spec.template, metadata: { ...spec.template.metadata, labels } } },
    };
  }
}

/** Whether its controller has acted on its present spec. */
export function isObserved({ metadata, status }: StatefulSet): boolean {
  return (status?.observedGeneration ?? 0) >= (metadata.generation ?? 0);
}

/** The revision of the pods that it makes now. Those of an upstream operator's template have none. */
export function templateRevision({ spec }: StatefulSet): string | undefined {
  return spec?.template.metadata?.labels?.[REVISION_KEY];
}

function childOf({ owner, ownerKind, name, labels }: Role & Owned): Child<StatefulSet> {
  return { owner, ownerKind, name, kind: StatefulSets, adoptable: hasLabels(labels) };
}

function statefulSetOf(
  role: Role,
  { source, replicas, updateStrategy, annotations }: SetSettings,
  stored: StatefulSet | undefined,
): Wanted<StatefulSet> {
  const own = metadataOf(role, source?.revision);
  const podLabels = source?.template.pod.metadata.labels;
  const pod = source && recordedPod(role, source.template, stored?.spec?.selector.matchLabels);
  // Pods are current while they have the template's label, whoever chose it, so only an edit changes that.
  const revision = stored && source?.write !== 'edit' ? templateRevision(stored) : source?.revision;
  return {
    metadata: {
      labels: { ...own.labels, ...podLabels },
      annotations: { ...own.annotations, ...source?.annotations, ...annotations },
    },
    spec: {
      replicas,
      updateStrategy: { type: updateStrategy },
      persistentVolumeClaimRetentionPolicy: RETENTION,
      serviceName: role.name,
      podManagementPolicy: 'Parallel',
      selector: { matchLabels: role.labels },
      template: pod
        ? {
            ...pod,
            metadata: {
              ...pod.metadata,
              labels: { ...pod.metadata.labels, ...(revision && { [REVISION_KEY]: revision }) },
            },
          }
        : {},
      volumeClaimTemplates: source?.template.claims,
    },
  };
}

/** The pod template may mount the new claims, so it is held back with them. Scaling goes on. */
function claimConflict({ metadata, spec }: StatefulSet, { claims = [] }: Template): Problem | undefined {
  const stored = spec?.volumeClaimTemplates ?? [];
  const essence = claims.map((claim) => ({ metadata: { name: claim.metadata.name }, spec: claim.spec }));
  if (stored.length === claims.length && contains(stored, essence)) return undefined;
  const message =
    `The volume claim templates of StatefulSet ${metadata.name} cannot change, so no edit reaches its pods. ` +
    'Revert them, or delete the StatefulSet with --cascade=orphan';
  return new Problem('ImmutableClaimTemplates', message, { terminal: true });
}
