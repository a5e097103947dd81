import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Events, type KubeObject, type Resource } from '@tutti/kube';
import { findCondition, RELEASE_NAMESPACE, type TestCluster } from '@tutti/testing';
import { parse } from 'yaml';

export interface StoredObject extends KubeObject {
  spec?: { template?: object; nodeName?: string };
  status?: { phase?: string };
}

/** By `resource.group namespace/name`. */
export type Objects = Record<string, StoredObject>;

const builtIn = (group: string, version: string, plurals: string[]): Resource<StoredObject>[] =>
  plurals.map((plural) => ({ group, version, plural, kind: plural, namespaced: true }));

/** The built-in kinds that the controllers make. */
export const CHILD_KINDS = [
  ...builtIn('', 'v1', ['pods', 'services', 'serviceaccounts', 'configmaps']),
  ...builtIn('apps', 'v1', ['deployments', 'statefulsets']),
  ...builtIn('autoscaling', 'v2', ['horizontalpodautoscalers']),
  ...builtIn('networking.k8s.io', 'v1', ['networkpolicies']),
  ...builtIn('policy', 'v1', ['poddisruptionbudgets']),
  ...builtIn('rbac.authorization.k8s.io', 'v1', ['roles', 'rolebindings']),
];

/** The kinds of the CRD files in a folder. */
export function kindsIn(folder: string): Resource<StoredObject>[] {
  return readdirSync(folder).map((file) => {
    const { group, names, scope, versions } = parse(readFileSync(join(folder, file), 'utf8')).spec;
    const { kind, plural } = names;
    return { group, version: versions[0].name, kind, plural, namespaced: scope === 'Namespaced' };
  });
}

export const nameOf = ({ plural, group }: Resource): string => (group ? `${plural}.${group}` : plural);

/** Its workloads are edited while no manager runs, so they are meant to change. */
export const EDITED_MEANWHILE = 'edited-meanwhile';

/** An upgrade is meant to change the chart's namespace too. */
const mustStay = (namespace = ''): boolean =>
  ![EDITED_MEANWHILE, RELEASE_NAMESPACE].includes(namespace) && !namespace.startsWith('kube-');

/** Without a namespace, reads all that an upgrade must leave as it is. */
export async function readObjects(
  { client }: TestCluster,
  kinds: Resource<StoredObject>[],
  namespace?: string,
): Promise<Objects> {
  const lists = kinds
    .filter(({ namespaced }) => namespaced || namespace === undefined)
    .map(async (kind) =>
      (await client.list(kind, { namespace })).flatMap((object) => {
        const { metadata } = object;
        const key = `${nameOf(kind)} ${metadata.namespace ?? ''}/${metadata.name}`;
        return namespace || mustStay(metadata.namespace) ? [[key, object] as const] : [];
      }),
    );
  return Object.fromEntries((await Promise.all(lists)).flat());
}

export function pick(objects: Objects, keeps: (key: string, object: StoredObject) => boolean): Objects {
  return Object.fromEntries(Object.entries(objects).filter(([key, object]) => keeps(key, object)));
}

export function mapValues<T>(objects: Objects, view: (object: StoredObject) => T): Record<string, T> {
  return Object.fromEntries(Object.entries(objects).map(([key, object]) => [key, view(object)]));
}

export const podsOf = (objects: Objects): Objects => pick(objects, (key) => key.startsWith('pods '));

/** The keys of the objects whose JSON matches. */
export const mentioning = (objects: Objects, pattern: RegExp): string[] =>
  Object.keys(pick(objects, (_, object) => pattern.test(JSON.stringify(object))));

/** Equal only for the very same objects, while none is being deleted. */
export const identities = (objects: Objects): Record<string, string> =>
  mapValues(objects, ({ metadata }) => metadata.uid + (metadata.deletionTimestamp ? ' (being deleted)' : ''));

/** `Ready`, or the reason why not. */
export function readiness(object: StoredObject): string {
  const { status, reason = 'no Ready condition', observedGeneration } = findCondition(object, 'Ready') ?? {};
  if (observedGeneration !== undefined && observedGeneration !== object.metadata.generation)
    return 'outdated';
  return status === 'True' ? 'Ready' : reason;
}

/** The objects that are not Ready, each with its reason. */
export function unready(objects: Objects): Record<string, string> {
  return mapValues(
    pick(objects, (_, object) => readiness(object) !== 'Ready'),
    readiness,
  );
}

/** One line for each Warning Event, which changes when the Event is repeated. */
export async function warnings({ client }: TestCluster): Promise<string[]> {
  const events = await client.list(Events, { fieldSelector: 'type=Warning' });
  return events
    .filter(({ metadata }) => mustStay(metadata.namespace))
    .map(
      ({ metadata, reason, message }) =>
        `${metadata.namespace}/${metadata.name} at ${metadata.resourceVersion}: ${reason}: ${message}`,
    );
}
