import type { KubeObject } from './objects.ts';

/** Where the API server keeps one kind. `T` is the type of its objects. */
export interface Resource<T extends KubeObject = KubeObject> {
  /** Empty for the core group. */
  readonly group: string;
  readonly version: string;
  readonly kind: string;
  readonly plural: string;
  readonly namespaced: boolean;
  /** Never set: it only carries the type. */
  readonly objectType?: T;
}

export function apiVersionOf({ group, version }: Resource): string {
  return group ? `${group}/${version}` : version;
}

/** The name that kubectl and RBAC use: `pods`, `deployments.apps`. For a custom kind, its CRD's name. */
export function resourceName({ group, plural }: Pick<Resource, 'group' | 'plural'>): string {
  return group ? `${plural}.${group}` : plural;
}

export function resourcePath(
  resource: Resource,
  { namespace, name }: { namespace?: string; name?: string },
  subresource?: string,
): string {
  if (resource.namespaced && name !== undefined && !namespace) {
    throw new TypeError(`${resource.kind} ${JSON.stringify(name)} needs a namespace`);
  }
  const parts = [resource.group ? '/apis' : '/api', apiVersionOf(resource)];
  if (resource.namespaced && namespace) parts.push('namespaces', pathSegment(namespace));
  parts.push(resource.plural);
  if (name !== undefined) parts.push(pathSegment(name));
  if (subresource) parts.push(subresource);
  return parts.join('/');
}

/** A name must stay one segment: an empty one would address the whole collection. */
export function isObjectName(text: string): boolean {
  return !['', '.', '..'].includes(text) && !/[/%]/.test(text);
}

function pathSegment(text: string): string {
  if (!isObjectName(text)) {
    throw new TypeError(`${JSON.stringify(text)} is not a valid object name`);
  }
  return encodeURIComponent(text);
}
