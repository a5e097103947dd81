import {
  apiVersionOf,
  type Draft,
  isAlreadyExists,
  isDeleting,
  isNotFound,
  type KubeClient,
  type KubeObject,
  Namespaces,
  type Pod,
  type Resource,
  resourceName,
  resourcePath,
  type RoleBinding,
  type Service,
} from '@tutti/kube';
import type { AnyObject } from './kinds.ts';

/*
 * A stand-in for Velero: it sends the API server what Velero's default backup and restore would. It has no volume
 * data, hooks or plug-ins, and treats only pods, Services and RoleBindings specially.
 */

export interface BackupItem {
  kind: Resource<AnyObject>;
  object: AnyObject;
}

/** In the order in which Velero restores. Filter or reorder it for a partial restore or another order. */
export type Backup = readonly BackupItem[];

export interface BackupScope {
  /** Without `kinds`, everything in these namespaces. */
  namespaces?: readonly string[];
  /** Only these kinds. One that is cluster-scoped is taken whole. */
  kinds?: readonly Resource[];
}

export interface RestoreOptions {
  /** From a backed-up namespace to the one that takes its objects, which is created if need be. */
  namespaceMapping?: Readonly<Record<string, string>>;
  /** False acts as a tool that adds no label and does not put `managedFields` back. */
  asVelero?: boolean;
  /** Keeps `ownerReferences`, as `kubectl get -o yaml | kubectl apply` does. Their uids are then stale. */
  keepOwners?: boolean;
}

/** Velero restores these first, and then the rest by name. So pods come before whatever owns them. */
const FIRST = [
  'persistentvolumeclaims',
  'roles.rbac.authorization.k8s.io',
  'serviceaccounts',
  'rolebindings.rbac.authorization.k8s.io',
  'secrets',
  'configmaps',
  'limitranges',
  'pods',
  'replicasets.apps',
  'endpoints',
  'services',
];
const NEVER_RESTORED = new Set(['nodes', 'events', 'events.events.k8s.io']);
const VELERO_LABELS = { 'velero.io/backup-name': 'nightly', 'velero.io/restore-name': 'nightly-1' };

/** Reads the objects, less those that are being deleted. */
export async function backUp(client: KubeClient, { namespaces, kinds }: BackupScope): Promise<Backup> {
  const items: BackupItem[] = [];
  for (const kind of inRestoreOrder(kinds ?? (await namespacedKinds(client))))
    for (const namespace of (kind.namespaced ? namespaces : undefined) ?? [undefined]) {
      const path = resourcePath(kind, { namespace });
      const list = await client.request<{ items: AnyObject[] }>({ method: 'GET', path });
      for (const object of list.items.filter((each) => !isDeleting(each)))
        items.push({ kind, object: { ...object, apiVersion: apiVersionOf(kind), kind: kind.kind } });
    }
  return items;
}

/** Creates the objects one by one, and returns them. Pods that had ended are skipped, and what exists is left alone. */
export async function restore(
  client: KubeClient,
  backup: Backup,
  options: RestoreOptions = {},
): Promise<AnyObject[]> {
  const { namespaceMapping = {}, asVelero = true } = options;
  const tool = client.scoped({ fieldManager: asVelero ? 'velero-server' : 'backup-tool' });
  const namespaces = new Set(backup.flatMap(({ object }) => object.metadata.namespace ?? []));
  for (const name of namespaces)
    await unlessItExists(tool.create(Namespaces, { metadata: { name: namespaceMapping[name] ?? name } }));

  const restored: AnyObject[] = [];
  for (const { kind, object } of backup.filter((item) => !hasCompleted(item.object))) {
    const create = kind.kind === 'ControllerRevision' ? createAsGoWould : createAsIs;
    const created = await unlessItExists(create(tool, kind, draftOf(object, options)));
    if (!created) continue;
    restored.push(created);
    // Velero puts these back in a second request, so a controller may see the object without them.
    const { managedFields } = object.metadata;
    if (asVelero && managedFields)
      await tool.patch(kind, created.metadata, { metadata: { managedFields } }).catch(unlessGone);
  }
  return restored;
}

function createAsIs(
  tool: KubeClient,
  kind: Resource<AnyObject>,
  draft: Draft<AnyObject>,
): Promise<AnyObject> {
  return tool.create(kind, draft);
}

/**
 * A ControllerRevision's data is stored byte for byte, and every later patch fails unless it has `<`, `>` and `&`
 * escaped, as Go writes them. An apply has the API server encode it.
 */
async function createAsGoWould(
  tool: KubeClient,
  kind: Resource<AnyObject>,
  draft: Draft<AnyObject>,
): Promise<AnyObject> {
  if (await tool.find(kind, draft.metadata)) return createAsIs(tool, kind, draft);
  return tool.request({
    method: 'PATCH',
    path: resourcePath(kind, draft.metadata),
    query: { fieldManager: 'backup-tool', force: true },
    contentType: 'application/apply-patch+yaml',
    body: { ...draft, apiVersion: apiVersionOf(kind), kind: kind.kind },
  });
}

function draftOf(
  object: AnyObject,
  { namespaceMapping = {}, asVelero = true, keepOwners = false }: RestoreOptions,
): Draft<AnyObject> {
  const mapped = (namespace?: string): string | undefined =>
    namespace && (namespaceMapping[namespace] ?? namespace);
  const { name, namespace, labels, annotations, finalizers, ownerReferences } = object.metadata;
  const copy = structuredClone(object);
  delete copy.status;
  if (is<Pod>(copy, 'Pod')) {
    delete copy.spec.nodeName;
    delete copy.spec.priority;
  }
  if (is<Service>(copy, 'Service') && copy.spec) {
    if (copy.spec.clusterIP !== 'None')
      copy.spec = { ...copy.spec, clusterIP: undefined, clusterIPs: undefined };
    delete copy.spec.healthCheckNodePort;
    for (const port of copy.spec.ports ?? []) delete port.nodePort;
  }
  if (is<RoleBinding>(copy, 'RoleBinding'))
    for (const subject of copy.subjects ?? []) subject.namespace = mapped(subject.namespace);
  return {
    ...copy,
    metadata: {
      name,
      namespace: mapped(namespace),
      labels: asVelero ? { ...labels, ...VELERO_LABELS } : labels,
      annotations,
      finalizers,
      ownerReferences: keepOwners ? ownerReferences : undefined,
    },
  };
}

// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
function is<T extends KubeObject>(object: KubeObject, kind: string): object is T {
  return object.kind === kind;
}

function hasCompleted(object: KubeObject): boolean {
  return is<Pod>(object, 'Pod') && ['Succeeded', 'Failed'].includes(object.status?.phase ?? '');
}

function inRestoreOrder(kinds: readonly Resource[]): Resource[] {
  const rank = (kind: Resource): number => FIRST.indexOf(resourceName(kind)) + 1 || FIRST.length + 1;
  return kinds
    .filter((kind) => !NEVER_RESTORED.has(resourceName(kind)))
    .sort((a, b) => rank(a) - rank(b) || (resourceName(a) < resourceName(b) ? -1 : 1));
}

interface Discovered {
  resources: { name: string; kind: string; namespaced: boolean; verbs: string[] }[];
}

async function namespacedKinds(client: KubeClient): Promise<Resource[]> {
  const { groups } = await client.request<{
    groups: { name: string; preferredVersion: { version: string } }[];
  }>({ method: 'GET', path: '/apis' });
  const versions = groups.map(({ name, preferredVersion: { version } }) => ({ group: name, version }));
  const kinds = await Promise.all(
    [{ group: '', version: 'v1' }, ...versions].map(async ({ group, version }) => {
      const path = group ? `/apis/${group}/${version}` : `/api/${version}`;
      const { resources } = await client.request<Discovered>({ method: 'GET', path });
      return resources
        .filter(({ namespaced, verbs }) => namespaced && verbs.includes('list') && verbs.includes('create'))
        .map(({ name, kind }) => ({ group, version, kind, plural: name, namespaced: true }));
    }),
  );
  return kinds.flat();
}

function unlessItExists<T>(creation: Promise<T>): Promise<T | undefined> {
  return creation.catch((error: unknown) => {
    if (isAlreadyExists(error)) return undefined;
    throw error;
  });
}

function unlessGone(error: unknown): void {
  if (!isNotFound(error)) throw error;
}
