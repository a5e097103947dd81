import {
  type Draft,
  type DraftMeta,
  isDeleting,
  type KubeObject,
  type Labels,
  type Resource,
} from '@tutti/kube';
import { LRUCache } from 'lru-cache';
import { injectable } from 'tsyringe';
import type { Cache } from '../cache/store.ts';
import type { ReconcileContext } from '../controller/reconciler.ts';
import { contains } from './contains.ts';
import { confirmLive } from './live-owners.ts';
import { hashOf } from './naming.ts';
import { controllerOf, controllerReference, isControlledBy } from './owner-references.ts';
import { Problem } from './problem.ts';

/** Shows that a field was dropped from the wanted object, which no comparison with the stored one can. */
const APPLIED_HASH_ANNOTATION = 'tutti.operator/applied-hash';

/** Names the labels and annotations that `replace` set, so that it can remove those and leave others'. */
const OWN_KEYS_ANNOTATION = 'tutti.operator/own-keys';

export interface ChildPlan<T extends KubeObject> {
  ownerKind: Resource;
  owner: KubeObject;
  kind: Resource<T>;
  cache: Pick<Cache<T>, 'get'>;
  name: string;
  /** The child, without its name and owner. It may look at the stored one, to keep what cannot change. */
  wanted(
    stored: T | undefined,
  ): Omit<Draft<T>, 'metadata'> & { metadata: Pick<Draft<T>['metadata'], 'labels' | 'annotations'> };
  /** Whether an object of that name with no controller may be taken over. By default none is. */
  adoptable?(orphan: T): boolean;
}

/** Keeps a child with a fixed name as wanted. */
@injectable()
export class Children {
  /** The version that each apply left. Admission may change what we send, and that must not be fought. */
  private readonly appliedVersions = new LRUCache<string, string>({ max: 10_000 });

  /**
   * By server-side apply, which needs `create` and `patch` on the kind. Writes only on a difference. Throws a
   * `Problem` when the name belongs to somebody else.
   */
  async ensure<T extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    plan: ChildPlan<T>,
  ): Promise<T> {
    const { owner, kind, name } = plan;
    const key = { name, namespace: owner.metadata.namespace };
    const stored = await this.find(context, plan);
    if (stored && isDeleting(stored)) return stored;

    const wanted = plan.wanted(stored);
    const hash = hashOf(wanted);
    const annotations = { ...wanted.metadata.annotations, [APPLIED_HASH_ANNOTATION]: hash };
    const metadata = {
      ...wanted.metadata,
      ...key,
      annotations,
      ownerReferences: [controllerReference(owner)],
    };
    const draft = { ...wanted, metadata } as unknown as Draft<T>;
    if (
      stored &&
      (contains(stored, draft) ||
        this.appliedVersions.get(stored.metadata.uid) === stampOf(stored, hash, owner))
    ) {
      return stored;
    }
    const precondition = { uid: stored?.metadata.uid, resourceVersion: stored?.metadata.resourceVersion };
    const applied = await context.client.apply(kind, {
      ...draft,
      metadata: { ...metadata, ...precondition },
    });
    this.appliedVersions.set(applied.metadata.uid, stampOf(applied, hash, owner));
    return applied;
  }

  /**
   * Like `ensure`, but by `create` and `update`, for a child that another operator may have made: an apply cannot
   * remove what that wrote. A dropped field shows in no comparison, so put a digest of such in an annotation.
   */
  async replace<T extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    plan: ChildPlan<T>,
  ): Promise<T> {
    const stored = await this.find(context, plan);
    if (stored && isDeleting(stored)) return stored;
    const wanted = plan.wanted(stored);
    const metadata = mergedMetadata(plan, wanted.metadata, stored);
    const draft = { ...wanted, metadata } as unknown as Draft<T>;
    if (!stored) return context.client.create(plan.kind, draft);
    return contains(stored, draft) ? stored : context.client.update(plan.kind, { ...stored, ...draft });
  }

  /** Deletes the child, if the owner has it. */
  async remove<T extends KubeObject>(
    { client }: Pick<ReconcileContext, 'client'>,
    { owner, kind, cache, name }: Pick<ChildPlan<T>, 'owner' | 'kind' | 'cache' | 'name'>,
  ): Promise<void> {
    const stored = cache.get({ name, namespace: owner.metadata.namespace });
    if (stored && isControlledBy(stored, owner) && !isDeleting(stored))
      await client.delete(kind, stored.metadata);
  }

  /** The stored child, if the owner has it or may adopt it. Throws a `Problem` when it is somebody else's. */
  async find<T extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    plan: Omit<ChildPlan<T>, 'wanted'>,
  ): Promise<T | undefined> {
    const key = { name: plan.name, namespace: plan.owner.metadata.namespace };
    // The cache holds only what looks like ours, so its silence does not prove that the name is free.
    const stored = plan.cache.get(key) ?? (await context.client.find(plan.kind, key));
    if (stored && !isControlledBy(stored, plan.owner)) await this.checkAdoption(context, plan, stored);
    return stored;
  }

  private async checkAdoption<T extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    plan: Omit<ChildPlan<T>, 'wanted'>,
    stored: T,
  ): Promise<void> {
    const controller = controllerOf(stored);
    if (!controller && plan.adoptable?.(stored))
      return confirmLive(context.client, plan.ownerKind, plan.owner.metadata);
    const whose = controller
      ? `belongs to ${controller.kind} ${controller.name}`
      : `was not made for this ${plan.owner.kind}`;
    throw new Problem('NameConflict', `${plan.kind.kind} ${plan.name} already exists and ${whose}`);
  }
}

function stampOf(child: KubeObject, hash: string, owner: KubeObject): string {
  return [child.metadata.resourceVersion, hash, owner.metadata.uid].join('/');
}

function mergedMetadata(
  { owner, name }: { owner: KubeObject; name: string },
  { labels = {}, annotations = {} }: Pick<DraftMeta, 'labels' | 'annotations'>,
  stored: KubeObject | undefined,
): DraftMeta {
  // No key holds a comma or a semicolon.
  const [ownLabels, ownAnnotations] = (stored?.metadata.annotations?.[OWN_KEYS_ANNOTATION] ?? '').split(';');
  const others = (all: Labels = {}, own = ''): Labels =>
    Object.fromEntries(Object.entries(all).filter(([key]) => !own.split(',').includes(key)));
  const ownKeys = [labels, annotations].map((map) => Object.keys(map).sort().join(',')).join(';');
  const otherOwners = stored?.metadata.ownerReferences?.filter(({ uid }) => uid !== owner.metadata.uid) ?? [];
  return {
    ...stored?.metadata,
    name,
    namespace: owner.metadata.namespace,
    labels: { ...others(stored?.metadata.labels, ownLabels), ...labels },
    annotations: {
      ...others(stored?.metadata.annotations, ownAnnotations),
      ...annotations,
      [OWN_KEYS_ANNOTATION]: ownKeys,
    },
    ownerReferences: [...otherOwners, controllerReference(owner)],
  };
}
