import type { Scale } from './builtin.ts';
import type { ClusterAccess } from './cluster-access.ts';
import { Collections, type Keep, type ListOptions, type Page, type WatchOptions } from './collections.ts';
import { ApiError, isConflict, isNotFound, messageOf } from './errors.ts';
import type { Draft, DraftMeta, KubeObject, ObjectKey, ObjectMeta } from './objects.ts';
import { encodePod } from './protobuf/encode.ts';
import { PROTOBUF } from './protobuf/messages.ts';
import { isPods } from './protobuf/pods.ts';
import { apiVersionOf, isObjectName, type Resource, resourcePath } from './resource.ts';
import { type ApiRequest, metadataOnly, Transport, type TransportOptions } from './transport.ts';
import type { WatchEvent } from './watch-stream.ts';

export const FIELD_MANAGER = 'tutti';
const VERSION_TIMEOUT_MS = 10_000;
const METADATA = 'PartialObjectMetadata';
const METADATA_IN_PROTOBUF = `${metadataOnly(METADATA, PROTOBUF)},${metadataOnly(METADATA)}`;
const STRICT = { fieldValidation: 'Strict' };

export type JsonPatch = { op: 'add' | 'replace' | 'remove' | 'test'; path: string; value?: unknown }[];

/** An array is sent as a JSON Patch, an object as a JSON merge patch. */
export type Patch = JsonPatch | Record<string, unknown>;

export interface DeleteOptions {
  propagationPolicy?: 'Background' | 'Foreground' | 'Orphan';
  gracePeriodSeconds?: number;
  /** Leaves an object that has changed since this version, and returns false. */
  resourceVersion?: string;
}

export interface Write {
  verb: 'create' | 'update' | 'patch' | 'delete';
  resource: Resource;
  subresource?: string;
  key: DraftMeta;
}

/** How a write ended: with the object as stored, with its deletion under way, or with an error. */
export type WriteOutcome = Write &
  ({ stored: KubeObject } | { deletedUid: string | undefined } | { error: unknown });

export interface ClientScope {
  /** Aborts every request. */
  signal?: AbortSignal;
  /** On whose behalf the requests are made, such as a namespace. Flows share the request slots and the rate fairly. */
  flow?: string;
  /** Runs just before each write leaves, and stops it by throwing. */
  beforeWrite?: () => void;
  /** Awaited before each write that may make a new object, and stops it by throwing. */
  beforeCreate?: (metadata: DraftMeta) => Promise<void>;
  /** Stops a write by throwing, before any other hook hears of it. */
  admitWrite?: (write: Write) => void;
  /** Called after those of the scopes around it. */
  afterWrite?: (outcome: WriteOutcome) => void;
  /** Who the writes are recorded under in `managedFields`. */
  fieldManager?: string;
}

export type ApiTransport = Pick<Transport, 'server' | 'json' | 'list' | 'stream' | 'close'>;

/** Reads and writes any kind, as objects in the shape of its JSON. Writes of whole objects refuse unknown fields. */
export class KubeClient {
  private constructor(
    private readonly transport: ApiTransport,
    private readonly collections: Collections,
    private readonly scope: ClientScope,
  ) {}

  static connect(access: ClusterAccess, options?: TransportOptions): KubeClient {
    return KubeClient.over(new Transport(access, options));
  }

  /** A client whose requests are answered by something other than an API server. Bodies and answers are plain JSON. */
  static over(transport: ApiTransport): KubeClient {
    return new KubeClient(transport, new Collections(transport), {});
  }

  /** A client on the same connections, with parts of its scope replaced. */
  scoped(scope: ClientScope): KubeClient {
    const [outer, inner] = [this.scope.afterWrite, scope.afterWrite];
    const afterWrite = (outcome: WriteOutcome): void => {
      outer?.(outcome);
      inner?.(outcome);
    };
    return new KubeClient(this.transport, this.collections, { ...this.scope, ...scope, afterWrite });
  }

  get server(): string {
    return this.transport.server;
  }

  /** Any other request, such as `/version` or a token for a service account. */
  request<T>(request: ApiRequest): Promise<T> {
    const beforeSend = request.method === 'GET' ? undefined : this.scope.beforeWrite;
    const { signal, flow } = this.scope;
    return this.transport.json<T>({ signal, flow, beforeSend, ...request });
  }

  async get<T extends KubeObject>(resource: Resource<T>, key: ObjectKey): Promise<T> {
    return this.request<T>({ method: 'GET', path: resourcePath(resource, key) });
  }

  /** Like `get`, with undefined for an object that does not exist. */
  find<T extends KubeObject>(resource: Resource<T>, key: ObjectKey): Promise<T | undefined> {
    return this.findAs<T>(resource, key);
  }

  /** Like `find`, at a cost that does not grow with the object's spec and status. */
  async findMetadata(resource: Resource, key: ObjectKey): Promise<ObjectMeta | undefined> {
    return (await this.findAs(resource, key, metadataOnly(METADATA)))?.metadata;
  }

  private async findAs<T extends KubeObject>(
    resource: Resource<T>,
    key: ObjectKey,
    accept?: string,
  ): Promise<T | undefined> {
    // A user's field may hold a name that nothing can have.
    if (!isObjectName(key.name)) return undefined;
    try {
      return await this.request<T>({ method: 'GET', path: resourcePath(resource, key), accept });
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  /** The pages of one consistent list, with what `keep` returns for each item. */
  pages<T extends KubeObject, Kept = T>(
    resource: Resource<T>,
    options: ListOptions = {},
    keep: Keep<T, Kept> = (item) => item as unknown as Kept,
  ): AsyncGenerator<Page<Kept>> {
    return this.collections.pages(resource, options, keep, this.scope);
  }

  async list<T extends KubeObject, Kept = T>(
    resource: Resource<T>,
    options?: ListOptions,
    keep?: Keep<T, Kept>,
  ): Promise<Kept[]> {
    const items: Kept[] = [];
    for await (const page of this.pages(resource, options, keep)) items.push(...page.items);
    return items;
  }

  /** The resource version that a list would have now. Only a server that reaches etcd can answer. */
  async currentVersion(
    resource: Resource,
    {
      namespace,
      fieldSelector,
      urgent,
    }: Pick<ListOptions & ApiRequest, 'namespace' | 'fieldSelector' | 'urgent'> = {},
  ): Promise<string> {
    const { metadata } = await this.request<{ metadata: { resourceVersion: string } }>({
      method: 'GET',
      path: resourcePath(resource, { namespace }),
      query: { fieldSelector, limit: 1, timeoutSeconds: VERSION_TIMEOUT_MS / 1000 },
      accept: metadataOnly('PartialObjectMetadataList'),
      timeoutMs: VERSION_TIMEOUT_MS,
      urgent,
    });
    return metadata.resourceVersion;
  }

  /** One watch connection: it ends when the server ends it, and does not reconnect. */
  watch<T extends KubeObject>(
    resource: Resource<T>,
    options: WatchOptions = {},
  ): AsyncGenerator<WatchEvent<T>> {
    return this.collections.watch(resource, options, this.scope.signal);
  }

  async create<T extends KubeObject>(resource: Resource<T>, draft: NoInfer<Draft<T>>): Promise<T> {
    await this.scope.beforeCreate?.(draft.metadata);
    const path = resourcePath(resource, { namespace: draft.metadata.namespace });
    const write: Write = { verb: 'create', resource, key: draft.metadata };
    return this.write(write, { method: 'POST', path, ...wholeObject(resource, draft) });
  }

  /**
   * A cheaper `create` for one more like an object that was just accepted: the fields are not checked for unknown
   * ones again, and only the metadata comes back, perhaps without `managedFields`. A pod travels as protobuf. `create`
   * cannot, because a server drops the protobuf fields that it does not know without a word.
   */
  async createAnother<T extends KubeObject>(
    resource: Resource<T>,
    draft: NoInfer<Draft<T>>,
  ): Promise<KubeObject> {
    await this.scope.beforeCreate?.(draft.metadata);
    const write: Write = { verb: 'create', resource, key: draft.metadata };
    const path = resourcePath(resource, { namespace: draft.metadata.namespace });
    const query = { fieldValidation: 'Ignore' };
    const accept = metadataOnly(METADATA);
    const { body } = wholeObject(resource, draft);
    return this.write(write, {
      method: 'POST',
      path,
      query,
      body,
      accept,
      protobuf: isPods(resource)
        ? { encode: () => encodePod(draft), accept: METADATA_IN_PROTOBUF }
        : undefined,
    });
  }

  /** Replaces the object, if its `resourceVersion` is current. */
  async update<T extends KubeObject>(resource: Resource<T>, object: NoInfer<Draft<T>>): Promise<T> {
    const path = resourcePath(resource, object.metadata);
    const write: Write = { verb: 'update', resource, key: object.metadata };
    return this.write(write, { method: 'PUT', path, ...wholeObject(resource, object) });
  }

  async patch<T extends KubeObject>(
    resource: Resource<T>,
    key: ObjectKey,
    patch: Patch,
    subresource?: 'status',
  ): Promise<T> {
    const path = resourcePath(resource, key, subresource);
    return this.write(
      { verb: 'patch', resource, subresource, key },
      { method: 'PATCH', path, ...patchBody(patch) },
    );
  }

  /** A patch that refuses unknown fields, for one that carries parts of a user's spec. */
  async patchStrictly<T extends KubeObject>(resource: Resource<T>, key: ObjectKey, patch: Patch): Promise<T> {
    const path = resourcePath(resource, key);
    try {
      const request: ApiRequest = { method: 'PATCH', path, query: STRICT, ...patchBody(patch) };
      return await this.write({ verb: 'patch', resource, key }, request);
    } catch (error) {
      throw withoutPatchedObject(error);
    }
  }

  /** Merges lists by their keys, so concurrent writers of different items do not conflict. Built-in kinds only. */
  async strategicMerge<T extends KubeObject>(
    resource: Resource<T>,
    key: ObjectKey,
    patch: Record<string, unknown>,
  ): Promise<T> {
    const contentType = 'application/strategic-merge-patch+json';
    const write: Write = { verb: 'patch', resource, key };
    return this.write(write, {
      method: 'PATCH',
      path: resourcePath(resource, key),
      ...patchBody(patch),
      contentType,
    });
  }

  /**
   * Server-side apply. It takes over fields that another manager holds, as a controller should. Only a `uid` keeps it
   * from creating the object: a `resourceVersion` does not.
   */
  async apply<T extends KubeObject>(resource: Resource<T>, draft: NoInfer<Draft<T>>): Promise<T> {
    if (!draft.metadata.uid) await this.scope.beforeCreate?.(draft.metadata);
    const { body, query } = wholeObject(resource, draft);
    const write: Write = { verb: 'patch', resource, key: draft.metadata };
    return this.write(write, {
      method: 'PATCH',
      path: resourcePath(resource, draft.metadata),
      contentType: 'application/apply-patch+yaml',
      query: { ...query, force: true },
      body,
    });
  }

  /**
   * Given an object's `metadata`, deletes that object and never a later one of the same name.
   * Returns false if it was already gone.
   */
  async delete(
    resource: Resource,
    key: ObjectKey & { uid?: string },
    { resourceVersion, ...options }: DeleteOptions = {},
  ): Promise<boolean> {
    const { uid } = key;
    const path = resourcePath(resource, key);
    const preconditions = uid || resourceVersion ? { uid, resourceVersion } : undefined;
    const body = { propagationPolicy: 'Background', ...options, preconditions };
    const write: Write = { verb: 'delete', resource, key };
    this.scope.admitWrite?.(write);
    try {
      await this.request({ method: 'DELETE', path, body });
      this.scope.afterWrite?.({ ...write, deletedUid: uid });
      return true;
    } catch (error) {
      this.scope.afterWrite?.({ ...write, error });
      // Any other conflict leaves the object unchanged, so no watch would bring on another try.
      if (isNotFound(error) || (isConflict(error) && /precondition/i.test(messageOf(error)))) return false;
      throw error;
    }
  }

  async getScale(resource: Resource, key: ObjectKey): Promise<Scale> {
    return this.request({ method: 'GET', path: resourcePath(resource, key, 'scale') });
  }

  /** With a `resourceVersion`, gives a conflict if the object has changed since. */
  async setScale(
    resource: Resource,
    key: ObjectKey,
    replicas: number,
    resourceVersion?: string,
  ): Promise<Scale> {
    const path = resourcePath(resource, key, 'scale');
    const patch = { ...(resourceVersion && { metadata: { resourceVersion } }), spec: { replicas } };
    const write: Write = { verb: 'patch', resource, subresource: 'scale', key };
    return this.write<Scale>(write, { method: 'PATCH', path, ...patchBody(patch) });
  }

  /** Ends every connection, also those of clients made by `scoped`. */
  close(): void {
    this.transport.close();
  }

  private async write<T extends KubeObject>(write: Write, request: ApiRequest): Promise<T> {
    const { admitWrite, fieldManager = FIELD_MANAGER } = this.scope;
    admitWrite?.(write);
    try {
      const stored = await this.request<T>({ ...request, query: { fieldManager, ...request.query } });
      this.scope.afterWrite?.({ ...write, stored });
      return stored;
    } catch (error) {
      this.scope.afterWrite?.({ ...write, error });
      throw error;
    }
  }
}

function wholeObject(resource: Resource, draft: object): Pick<ApiRequest, 'body' | 'query'> {
  return {
    body: { ...draft, apiVersion: apiVersionOf(resource), kind: resource.kind },
    query: STRICT,
  };
}

function patchBody(patch: Patch): Pick<ApiRequest, 'body' | 'contentType'> {
  return {
    body: patch,
    contentType: Array.isArray(patch) ? 'application/json-patch+json' : 'application/merge-patch+json',
  };
}

/** The API server quotes the whole patched object before it says what is wrong, and that may hold secrets. */
function withoutPatchedObject(error: unknown): unknown {
  if (!(error instanceof ApiError)) return error;
  const cause = /^ "" is invalid: patch: Invalid value: ".*[^\\]": (.*?)$/s.exec(error.message)?.[1];
  return cause === undefined ? error : new ApiError(error.code, { reason: error.reason, message: cause });
}
