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
import {
  attempt,
  type Cache,
  cacheOf,
  inParallel,
  type Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { GROUP } from './api.ts';
import { Rounds } from './rounds.ts';
import type { Shared } from './shared-objects.ts';

/** Marks what Tutti made. Owner references cannot, since deleting with orphaning removes them. */
const SHARED_LABEL = 'tutti.operator/shared';
const SHARED_VALUE = 'dolphinscheduler';

interface Need {
  shared: Shared;
  /** As the cache has it. */
  stored: KubeObject | undefined;
}

/**
 * Keeps a namespace's service account, Role, RoleBinding and headless Services. Each user is one of their
 * owners, so the garbage collector removes them after the last. One made by a stranger is left as it is.
 */
@injectable()
export class SharedKeeper {
  private readonly caches: Map<Resource, Pick<Cache<KubeObject>, 'get'>>;
  private readonly rounds = new Rounds();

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

  /** Tries them all, and returns the first problem. */
  ensure(
    context: ReconcileContext,
    userKind: Resource,
    user: KubeObject,
    needs: readonly Shared[],
  ): Promise<Problem | undefined> {
    return this.keep(context, userKind, user, 'ensure', () => this.lookUp(user, needs));
  }

  /** Keeps those that exist from going with their other owners, and neither makes nor mends any. */
  hold(
    context: ReconcileContext,
    userKind: Resource,
    user: KubeObject,
    needs: readonly Shared[],
  ): Promise<Problem | undefined> {
    const asTheyAre = needs.map((shared) => ({ ...shared, body: () => ({}) }));
    return this.keep(context, userKind, user, 'hold', () =>
      this.lookUp(user, asTheyAre).filter(({ stored }) => stored),
    );
  }

  private lookUp({ metadata: { namespace } }: KubeObject, needs: readonly Shared[]): Need[] {
    return needs.map((shared) => ({
      shared,
      stored: this.caches.get(shared.kind)?.get({ namespace, name: shared.name }),
    }));
  }

  private keep(
    context: ReconcileContext,
    userKind: Resource,
    user: KubeObject,
    purpose: string,
    needs: () => Need[],
  ): Promise<Problem | undefined> {
    const { namespace = '', uid } = user.metadata;
    const found = needs();
    if (found.every(({ stored }) => stored && !lacksOwner(stored, user)))
      return ensureAll(context, found, namespace, []);
    return this.rounds.join([userKind.kind, namespace, purpose].join('/'), uid, async () => {
      const users = await liveUsers(context, userKind, user);
      const result = await ensureAll(context, needs(), namespace, users);
      return { result, served: result ? [] : users.map(({ metadata }) => metadata.uid) };
    });
  }
}

async function ensureAll(
  context: ReconcileContext,
  needs: readonly Need[],
  namespace: string,
  users: readonly KubeObject[],
): Promise<Problem | undefined> {
  const ensure = ({ shared, stored }: Need): Promise<Problem | undefined> =>
    attempt(`write ${shared.kind.kind} ${shared.name}`, () =>
      ensureOne(context, shared, stored, namespace, users),
    );
  // The API server accepts a binding only to a Role that exists.
  const isBinding = ({ shared }: Need): boolean => shared.kind === RoleBindings;
  const problems = [
    ...(await inParallel(
      needs.filter((need) => !isBinding(need)),
      ensure,
    )),
    ...(await inParallel(needs.filter(isBinding), ensure)),
  ];
  return problems.find(Boolean);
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
  users: readonly KubeObject[],
): Promise<void> {
  const { kind, name } = shared;
  let stored = cached;
  if (!stored) {
    const labels = { ...shared.labels, [SHARED_LABEL]: SHARED_VALUE };
    const metadata = { namespace, name, labels, ownerReferences: users.map(referenceTo) };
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
  const joining = users.filter((user) => lacksOwner(found, user));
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
