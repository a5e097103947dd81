import type { V1LabelSelector, V1OwnerReference } from '@kubernetes/client-node';

/** A client-node model as it travels in JSON: timestamps are strings, and no field is renamed. */
export type Wire<T> = T extends Date
  ? string
  : T extends (infer Item)[]
    ? Wire<Item>[]
    : T extends object
      ? { [K in keyof T as K extends `_${infer Name}` ? Name : K]: Wire<T[K]> }
      : T;

export type OwnerReference = Wire<V1OwnerReference>;
export type LabelSelector = Wire<V1LabelSelector>;
export type Labels = Record<string, string>;

/** Names one object. An object's `metadata` is a valid key. */
export interface ObjectKey {
  name: string;
  namespace?: string;
}

/** The metadata that a writer may set. */
export interface DraftMeta extends ObjectKey {
  uid?: string;
  resourceVersion?: string;
  labels?: Labels;
  annotations?: Record<string, string>;
  finalizers?: string[];
  ownerReferences?: OwnerReference[];
}

/** The metadata of a stored object. */
export interface ObjectMeta extends DraftMeta {
  uid: string;
  resourceVersion: string;
  creationTimestamp: string;
  generation?: number;
  generateName?: string;
  deletionTimestamp?: string;
  deletionGracePeriodSeconds?: number;
  managedFields?: ManagedFieldsEntry[];
}

/** The fields that one writer has set. Keys are `f:<field>`, `k:<a list item's key, as JSON>`, or `.` for the node itself. */
export interface FieldSet {
  [key: string]: FieldSet | undefined;
}

export interface ManagedFieldsEntry {
  manager?: string;
  subresource?: string;
  /** When this manager last changed one of its fields. */
  time?: string;
  fieldsV1?: FieldSet;
}

export interface KubeObject {
  apiVersion: string;
  kind: string;
  metadata: ObjectMeta;
}

/** A client-node model of a top-level kind, as read from the API server. */
export type Stored<Model> = KubeObject & Omit<Wire<Model>, keyof KubeObject>;

/** An object to be written. The client fills in `apiVersion` and `kind`. */
export type Draft<T extends KubeObject> = Omit<T, keyof KubeObject> & { metadata: DraftMeta };

/** `namespace/name`, or the name alone for a cluster-scoped object. */
export function keyOf({ namespace, name }: ObjectKey): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function parseKey(key: string): ObjectKey {
  const slash = key.indexOf('/');
  return slash < 0 ? { name: key } : { namespace: key.slice(0, slash), name: key.slice(slash + 1) };
}

export function isDeleting(object: KubeObject): boolean {
  return object.metadata.deletionTimestamp !== undefined;
}

/** RFC 3339 in whole seconds, the form in which the API server stores a `Time`. */
export function formatTime(time: Date): string {
  return time.toISOString().replace(/\.\d+Z$/, 'Z');
}

/** A `MicroTime` must have exactly six fractional digits. */
export function formatMicroTime(time: Date): string {
  return time.toISOString().replace('Z', '000Z');
}

/**
 * Whether one resource version of a kind is no older than another of the same kind. Versions that are not
 * decimal numbers have no order, and count as reached so that nothing waits on them.
 */
export function versionReached(current: string, wanted: string): boolean {
  if (!/^\d+$/.test(current) || !/^\d+$/.test(wanted)) return true;
  return current.length === wanted.length ? current >= wanted : current.length > wanted.length;
}
