import { isDeepStrictEqual } from 'node:util';
import {
  ConfigMaps,
  type KubeObject,
  type Labels,
  type ObjectKey,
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
import { allow, byNamespace, type Lookups, type Permission, type Watch, watches } from '@tutti/runtime';
import { MASTERS_SERVICE, ROLE, SERVICE_ACCOUNT, SUBDOMAIN, SUBDOMAIN_LABELS } from './names.ts';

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

/** One more owner is no news to the others. */
function concernsUsers(previous: KubeObject, current: KubeObject): boolean {
  const rest = ({ metadata, ...body }: KubeObject): object => ({ body, labels: metadata.labels });
  const owners = new Set(current.metadata.ownerReferences?.map(({ uid }) => uid));
  const lostOwner = previous.metadata.ownerReferences?.some(({ uid }) => !owners.has(uid)) ?? false;
  return lostOwner || !isDeepStrictEqual(rest(previous), rest(current));
}
