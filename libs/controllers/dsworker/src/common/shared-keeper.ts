import { isDeepStrictEqual } from 'node:util';
import {
  ApiError,
  type Draft,
  isAlreadyExists,
  isDeleting,
  type KubeObject,
  type OwnerReference,
  type Resource,
  type Role,
  type RoleBinding,
  RoleBindings,
  Roles,
  type Service,
  type ServiceAccount,
  ServiceAccounts,
  Services,
} from '@tutti/kube';
import { attempt, type Cache, cacheOf, type Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { GROUP } from './api.ts';
import type { Shared } from './shared-objects.ts';

/** Marks what Tutti made. Owner references cannot, since deleting with orphaning removes them. */
export const SHARED_LABEL = 'tutti.operator/shared';
const SHARED_VALUE = 'dolphinscheduler';

/**
 * Keeps a namespace's service account, Role, RoleBinding and headless Services. Each user is one of their
 * owners, so the garbage collector removes them after the last. One made by a stranger is left as it is.
 */
@injectable()
export class SharedKeeper {
  private readonly caches: Map<Resource, Pick<Cache<KubeObject>, 'get'>>;
  /** The writes under way. Each resolves with the users that it has served. */
  private readonly rounds = new Map<string, Promise<KubeObject[]>>();

  constructor(
    @inject(cacheOf(ServiceAccounts)) accounts: Cache<ServiceAccount>,
    @inject(cacheOf(Roles)) roles: Cache<Role>,
    @inject(cacheOf(RoleBindings)) bindings: Cache<RoleBinding>,
    @inject(cacheOf(Services)) services: Cache<Service>,
  ) {
    this.caches = new Map<Resource, Pick<Cache<KubeObject>, 'get'>>([
      [ServiceAccounts, accounts],
      [Roles, roles],
      [RoleBindings, bindings],
      [Services, services],
    ]);
  }

  /** Keeps those that exist from going with their other owners, and neither makes nor mends any. */
  hold(
    context: ReconcileContext,
    userKind: Resource,
    user: KubeObject,
    needs: readonly Shared[],
  ): Promise<Problem | undefined> {
    return this.ensure(
      context,
      userKind,
      user,
      needs.map((shared) => ({ ...shared, body: () => ({}) })),
      false,
    );
  }

  /** Tries them all, and returns the first problem. */
  async ensure(
    context: ReconcileContext,
    userKind: Resource,
    user: KubeObject,
    needs: readonly Shared[],
    mayCreate = true,
  ): Promise<Problem | undefined> {
    const { namespace, uid } = user.metadata;
    const cached = ({ kind, name }: Shared): KubeObject | undefined =>
      this.caches.get(kind)?.get({ namespace, name });
    let listed: Promise<KubeObject[]> | undefined;
    const users = (): Promise<KubeObject[]> => (listed ??= liveUsers(context, userKind, user));
    const write = async (owners: () => Promise<KubeObject[]>): Promise<Problem | undefined> => {
      let first: Problem | undefined;
      // Read at once: one that left the cache midway must not be made again without its owners.
      for (const [shared, stored] of needs.map((each) => [each, cached(each)] as const)) {
        if (!stored && !mayCreate) continue;
        const problem = await attempt(`write ${shared.kind.kind} ${shared.name}`, () =>
          ensureOne(context, shared, stored, namespace ?? '', owners),
        );
        first ??= problem;
      }
      return first;
    };
    if (needs.map(cached).every((stored) => (stored ? !lacksOwner(stored, user) : !mayCreate)))
      return write(() => Promise.resolve([]));

    // Users that start together would crowd the same objects, so one writes for all.
    const id = [userKind.kind, namespace, mayCreate].join('/');
    for (let round = this.rounds.get(id); round; round = this.rounds.get(id))
      if ((await round).some(({ metadata }) => metadata.uid === uid)) return undefined;
    const written = write(users);
    const served = written.then(async (problem) => (problem ? [] : ((await listed) ?? []))).catch(() => []);
    this.rounds.set(
      id,
      served.finally(() => this.rounds.delete(id)),
    );
    return written;
  }
}

/** Read past the cache: naming an owner that has just been deleted with orphaning would have the objects collected. */
async function liveUsers(
  { client }: ReconcileContext,
  kind: Resource,
  user: KubeObject,
): Promise<KubeObject[]> {
  const all = await client.list(kind, { namespace: user.metadata.namespace, metadataOnly: true });
  const live = all.filter((each) => !isDeleting(each));
  if (live.some(({ metadata }) => metadata.uid === user.metadata.uid)) return live;
  throw new ApiError(409, {
    reason: 'Conflict',
    message: `${kind.kind} ${user.metadata.name} has just been deleted`,
  });
}

async function ensureOne<T extends KubeObject>(
  { client }: ReconcileContext,
  shared: Shared<T>,
  cached: T | undefined,
  namespace: string,
  users: () => Promise<KubeObject[]>,
): Promise<void> {
  const { kind, name } = shared;
  let stored = cached;
  if (!stored) {
    const labels = { ...shared.labels, [SHARED_LABEL]: SHARED_VALUE };
    const metadata = { namespace, name, labels, ownerReferences: (await users()).map(referenceTo) };
    const draft: Draft<T> = { ...shared.body(namespace, undefined), metadata };
    try {
      await client.create(kind, draft);
      return;
    } catch (error) {
      if (!isAlreadyExists(error)) throw error;
      stored = await client.get(kind, { namespace, name });
    }
  }
  if (!isOurs(stored)) return;

  const found = stored;
  const joining = (await users()).filter((user) => lacksOwner(found, user));
  if (joining.length > 0) {
    // Merged by the server, so that it does not conflict with the other kinds' users.
    const labels = { [SHARED_LABEL]: SHARED_VALUE };
    const metadata = { uid: stored.metadata.uid, labels, ownerReferences: joining.map(referenceTo) };
    stored = await client.strategicMerge(kind, stored.metadata, { metadata });
  }
  const wanted = { ...stored, ...shared.body(namespace, stored) };
  if (!isDeepStrictEqual(wanted, stored)) await client.update(kind, wanted);
}

function isOurs(stored: KubeObject): boolean {
  return (isMarked(stored) || isUpstreams(stored)) && !isDeleting(stored);
}

function lacksOwner(stored: KubeObject, user: KubeObject): boolean {
  return isOurs(stored) && !(isMarked(stored) && isOwnedBy(stored, user.metadata));
}

function isMarked({ metadata }: KubeObject): boolean {
  return metadata.labels?.[SHARED_LABEL] === SHARED_VALUE;
}

/** The upstream operator gave them to the DSMaster alone, so they would go with it. */
function isUpstreams({ metadata }: KubeObject): boolean {
  return metadata.ownerReferences?.some(({ apiVersion }) => apiVersion.startsWith(`${GROUP}/`)) ?? false;
}

function isOwnedBy({ metadata }: KubeObject, owner: { uid: string }): boolean {
  return metadata.ownerReferences?.some(({ uid }) => uid === owner.uid) ?? false;
}

function referenceTo({ apiVersion, kind, metadata }: KubeObject): OwnerReference {
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid };
}
