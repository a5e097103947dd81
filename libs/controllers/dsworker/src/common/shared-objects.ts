import { isDeepStrictEqual } from 'node:util';
import {
  ConfigMaps,
  type Draft,
  isAlreadyExists,
  isDeleting,
  type KubeObject,
  type Labels,
  type ObjectKey,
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
  allow,
  attempt,
  byNamespace,
  type Cache,
  cacheOf,
  type Lookups,
  Ownership,
  type Permission,
  type Problem,
  type ReconcileContext,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { GROUP } from './api.ts';
import { MASTERS_SERVICE, ROLE, SERVICE_ACCOUNT, SUBDOMAIN, SUBDOMAIN_LABELS } from './names.ts';

/** Marks what Tutti made. Owner references cannot, since deleting with orphaning removes them. */
export const SHARED_LABEL = 'tutti.operator/shared';
const SHARED_VALUE = 'dolphinscheduler';

/** The servers reload a ConfigMap named after their application. */
const CONFIG_VERBS = ['get', 'list', 'watch'] as const;
const RULES = [{ apiGroups: [''], resources: [ConfigMaps.plural], verbs: [...CONFIG_VERBS] }];

type Body<T extends KubeObject> = Omit<T, keyof KubeObject>;

/** An object with a fixed name that several DolphinScheduler objects in a namespace rely on. */
export interface Shared<T extends KubeObject = KubeObject> {
  kind: Resource<T>;
  name: string;
  labels?: Labels;
  /** The fields to set. Whatever else the stored one has is kept. */
  body(namespace: string, stored: T | undefined): Body<T>;
}

const account: Shared<ServiceAccount> = { kind: ServiceAccounts, name: SERVICE_ACCOUNT, body: () => ({}) };

const role: Shared<Role> = {
  kind: Roles,
  name: ROLE,
  labels: { app: 'ds-role' },
  body: () => ({ rules: RULES }),
};

const binding: Shared<RoleBinding> = {
  kind: RoleBindings,
  name: ROLE,
  labels: { app: 'ds-role-binding' },
  body: (namespace) => ({
    roleRef: { apiGroup: Roles.group, kind: Roles.kind, name: ROLE },
    subjects: [{ kind: ServiceAccounts.kind, name: SERVICE_ACCOUNT, namespace }],
  }),
};

function headlessService(name: string): Shared<Service> {
  return {
    kind: Services,
    name,
    labels: { app: name },
    body: (_namespace, stored) => ({
      // A server registers its name, and is called by it, before its probe passes.
      spec: {
        ...stored?.spec,
        clusterIP: 'None',
        publishNotReadyAddresses: true,
        selector: SUBDOMAIN_LABELS,
      },
    }),
  };
}

const ACCESS: Shared[] = [account, role, binding];
const OF_WORKERS: Shared[] = [...ACCESS, headlessService(SUBDOMAIN)];

/** What the objects of each kind need. */
export const NEEDS = {
  deployments: ACCESS,
  workers: OF_WORKERS,
  masters: [...OF_WORKERS, headlessService(MASTERS_SERVICE)],
} satisfies Record<string, Shared[]>;

/** Others' objects are cached too, so that their loss is seen. */
export function sharedWatches(needs: readonly Shared[]): Watch[] {
  return needs.map(({ kind, name }) =>
    watches(kind, {
      keep: ({ metadata }) => metadata.name === name,
      changed: concernsUsers,
      wakes: allInNamespace,
    }),
  );
}

/** Every object of the reconciler's kind that is in this one's namespace. */
export function allInNamespace({ metadata }: KubeObject, lookups: Lookups): ObjectKey[] {
  return lookups
    .cache(lookups.primary)
    .lookup(byNamespace, metadata.namespace ?? '')
    .map((user) => user.metadata);
}

export const SHARED_PERMISSIONS: Permission[] = [
  ...NEEDS.masters.flatMap(({ kind, name }) => [
    allow(kind, ['create']),
    // Nothing is deleted, but clusters that enforce owner permissions ask for that right to add an owner.
    allow(kind, ['update', 'patch', 'delete'], { names: [name] }),
  ]),
  // Only who holds a right may grant it.
  allow(ConfigMaps, CONFIG_VERBS),
];

/**
 * Keeps a namespace's service account, Role, RoleBinding and headless Services. Each user is one of their
 * owners, so the garbage collector removes them after the last. One made by a stranger is left as it is.
 */
@injectable()
export class SharedObjects {
  private readonly caches: Map<Resource, Pick<Cache<KubeObject>, 'get'>>;

  constructor(
    @inject(cacheOf(ServiceAccounts)) accounts: Cache<ServiceAccount>,
    @inject(cacheOf(Roles)) roles: Cache<Role>,
    @inject(cacheOf(RoleBindings)) bindings: Cache<RoleBinding>,
    @inject(cacheOf(Services)) services: Cache<Service>,
    @inject(Ownership) private readonly ownership: Ownership,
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
    let confirmed: Promise<void> | undefined;
    // Naming an owner that has just been deleted with orphaning would have these objects collected.
    const confirm = (): Promise<void> =>
      (confirmed ??= this.ownership.confirmParent(context, userKind, user));
    let first: Problem | undefined;
    for (const shared of needs) {
      const { kind, name } = shared;
      const cached = this.caches.get(kind)?.get({ namespace: user.metadata.namespace, name });
      if (!cached && !mayCreate) continue;
      const problem = await attempt(`write ${kind.kind} ${name}`, () =>
        ensureOne(context, shared, cached, user, confirm),
      );
      first ??= problem;
    }
    return first;
  }
}

async function ensureOne<T extends KubeObject>(
  { client }: ReconcileContext,
  shared: Shared<T>,
  cached: T | undefined,
  user: KubeObject,
  confirmUser: () => Promise<void>,
): Promise<void> {
  const { kind, name } = shared;
  const { namespace = '' } = user.metadata;
  let stored = cached;
  if (!stored) {
    await confirmUser();
    const labels = { ...shared.labels, [SHARED_LABEL]: SHARED_VALUE };
    const metadata = { namespace, name, labels, ownerReferences: [referenceTo(user)] };
    const draft: Draft<T> = { ...shared.body(namespace, undefined), metadata };
    try {
      await client.create(kind, draft);
      return;
    } catch (error) {
      if (!isAlreadyExists(error)) throw error;
      stored = await client.get(kind, { namespace, name });
    }
  }
  const marked = stored.metadata.labels?.[SHARED_LABEL] === SHARED_VALUE;
  if (!(marked || isUpstreams(stored)) || isDeleting(stored)) return;

  if (!marked || !isOwnedBy(stored, user.metadata)) {
    await confirmUser();
    // Merged by the server: users that start together would otherwise keep conflicting with each other.
    const labels = { [SHARED_LABEL]: SHARED_VALUE };
    const metadata = { uid: stored.metadata.uid, labels, ownerReferences: [referenceTo(user)] };
    stored = await client.strategicMerge(kind, stored.metadata, { metadata });
  }
  const wanted = { ...stored, ...shared.body(namespace, stored) };
  if (!isDeepStrictEqual(wanted, stored)) await client.update(kind, wanted);
}

/** The upstream operator gave them to the DSMaster alone, so they would go with it. */
function isUpstreams({ metadata }: KubeObject): boolean {
  return metadata.ownerReferences?.some(({ apiVersion }) => apiVersion.startsWith(`${GROUP}/`)) ?? false;
}

function isOwnedBy({ metadata }: KubeObject, owner: { uid: string }): boolean {
  return metadata.ownerReferences?.some(({ uid }) => uid === owner.uid) ?? false;
}

/** One more owner is no news to the others. */
function concernsUsers(previous: KubeObject, current: KubeObject): boolean {
  const rest = ({ metadata, ...body }: KubeObject): object => ({ body, labels: metadata.labels });
  const lostOwner = previous.metadata.ownerReferences?.some((owner) => !isOwnedBy(current, owner)) ?? false;
  return lostOwner || !isDeepStrictEqual(rest(previous), rest(current));
}

function referenceTo({ apiVersion, kind, metadata }: KubeObject): OwnerReference {
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid };
}
