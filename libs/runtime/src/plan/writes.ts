import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { ApiError, type ApiRequest, formatTime, type KubeObject, type Resource } from '@tutti/kube';
import { applyPatch, type Operation } from 'rfc6902';
import { apply as mergePatch } from 'tiny-merge-patch';
import { type Fields, isFields } from '../children/last-applied.ts';
import { isCustomKind } from '../kinds/custom-kind.ts';
import type { BuiltInControllers } from './built-in-controllers.ts';
import type { Entry, Overlay } from './overlay.ts';
import { asStored } from './server-defaults.ts';

type Stored = KubeObject & Fields;

interface DeleteBody {
  propagationPolicy?: string;
  preconditions?: Preconditions;
}

interface Preconditions {
  uid?: string;
  resourceVersion?: string;
}

/** Carries out a write on the overlay, and answers as the API server would if no admission rule had a say. */
export class Writes {
  constructor(
    private readonly overlay: Overlay,
    private readonly kubernetes: BuiltInControllers,
  ) {}

  async apply(entry: Entry, request: ApiRequest, subresource?: string): Promise<unknown> {
    const { method, contentType, query } = request;
    // As on the wire: no undefined, and nothing shared with the caller.
    const body: unknown = JSON.parse(JSON.stringify(request.body ?? {}));
    const isDryRun = query?.dryRun !== undefined;
    const stored = entry.after as Stored | undefined;
    if (method === 'POST' && !subresource) {
      if (stored) throw refusal(409, 'AlreadyExists', entry, 'already exists');
      return this.store(entry, created(entry.resource, body as Stored), isDryRun);
    }
    if (!stored) throw refusal(404, 'NotFound', entry, 'not found');
    if (method === 'DELETE' || subresource === 'eviction') {
      const { preconditions, propagationPolicy } = body as DeleteBody;
      check(entry, stored, preconditions);
      if (!isDryRun) await this.kubernetes.delete(entry, { orphan: propagationPolicy === 'Orphan' });
      return {};
    }
    const patch = subresource === 'scale' ? scalePatch(entry.resource, body as Fields) : body;
    const next = (method === 'PUT' ? body : patched(stored, patch, contentType)) as Stored;
    check(entry, stored, next.metadata);
    return this.store(entry, this.updated(entry.resource, stored, next, subresource), isDryRun);
  }

  private async store(entry: Entry, object: KubeObject, isDryRun: boolean): Promise<KubeObject> {
    const conformed = this.overlay.conformed(entry.resource, object);
    if (isDryRun || isDeepStrictEqual(conformed, entry.after)) return structuredClone(conformed);
    await this.kubernetes.store(entry, conformed);
    return structuredClone(entry.after ?? conformed);
  }

  private updated(resource: Resource, stored: Stored, next: Stored, subresource?: string): KubeObject {
    if (subresource === 'status') return withStatus(stored, next.status);
    const isCustom = isCustomKind(resource);
    const kept = isCustom && !resource.statusSubresource ? next : withStatus(next, stored.status);
    const { metadata, ...body } = this.overlay.conformed(resource, kept);
    const { metadata: old, ...oldBody } = stored;
    const fields = (isCustom ? body : asStored(body, oldBody)) as Stored;
    const isEdit = old.generation !== undefined && !isDeepStrictEqual(fields, oldBody);
    const filled = Object.entries({ ...old, ...metadata }).filter(
      ([name]) =>
        !LISTS_AND_MAPS.has(name) || Object.keys((metadata as unknown as Fields)[name] ?? {}).length > 0,
    );
    return {
      ...fields,
      metadata: {
        ...(Object.fromEntries(filled) as unknown as typeof old),
        ...(isEdit && { generation: (old.generation ?? 0) + 1 }),
      },
    };
  }
}

/** The parts of metadata that a write may remove. The API server leaves out an empty one. */
const LISTS_AND_MAPS = new Set(['labels', 'annotations', 'finalizers', 'ownerReferences']);

function withStatus({ status: _, ...object }: Stored, status: unknown): Stored {
  return { ...object, ...(status !== undefined && { status }) };
}

function created(resource: Resource, object: Stored): KubeObject {
  const identity = {
    uid: randomUUID(),
    resourceVersion: '',
    generation: 1,
    creationTimestamp: formatTime(new Date()),
  };
  const keepsStatus = isCustomKind(resource) && !resource.statusSubresource;
  return {
    ...(keepsStatus ? object : withStatus(object, undefined)),
    metadata: { ...object.metadata, ...identity },
  };
}

function check(entry: Entry, { metadata }: KubeObject, { uid, resourceVersion }: Preconditions = {}): void {
  if ((uid ?? metadata.uid) !== metadata.uid)
    throw refusal(409, 'Conflict', entry, 'failed the precondition on its uid');
  if ((resourceVersion ?? metadata.resourceVersion) !== metadata.resourceVersion)
    throw refusal(409, 'Conflict', entry, 'failed the precondition on its resourceVersion');
}

function refusal(code: number, reason: string, { resource, key }: Entry, fact: string): ApiError {
  return new ApiError(code, { reason, message: `${resource.kind} ${key.name} ${fact}` });
}

function scalePatch(resource: Resource, { metadata, spec }: Fields): Fields {
  const path = (isCustomKind(resource) ? resource.scale?.specReplicasPath : undefined) ?? '.spec.replicas';
  const { replicas } = spec as Fields;
  const nested = path
    .split('.')
    .slice(1)
    .reduceRight((value, name) => ({ [name]: value }), replicas);
  return { metadata: metadata ?? {}, ...(nested as Fields) };
}

function patched(stored: Stored, patch: unknown, contentType: string | undefined): unknown {
  switch (contentType) {
    case 'application/merge-patch+json':
      return mergePatch(stored, patch);
    case 'application/strategic-merge-patch+json':
      return mergePatch(stored, withListsResolved(patch, stored));
    case 'application/json-patch+json': {
      const copy = structuredClone(stored);
      // The library's messages quote values, which may be secrets.
      if (applyPatch(copy, patch as Operation[]).some(Boolean))
        throw new ApiError(422, {
          reason: 'Invalid',
          message: `a patch does not apply to ${stored.metadata.name}`,
        });
      return copy;
    }
    default:
      throw new Error(`a plan cannot apply a patch of type ${String(contentType)}`);
  }
}

/** Turns a strategic merge patch into a plain one. Controllers use it only to delete list items by name. */
function withListsResolved(patch: unknown, stored: unknown): unknown {
  if (Array.isArray(patch)) {
    if (!patch.every((item) => isFields(item) && item.$patch === 'delete'))
      throw new Error('a plan cannot merge list items by their keys');
    const names = new Set(patch.map(({ name }: Fields) => name));
    return ((stored ?? []) as Fields[]).filter(({ name }) => !names.has(name));
  }
  if (!isFields(patch)) return patch;
  return Object.fromEntries(
    Object.entries(patch).map(([name, part]) => [
      name,
      withListsResolved(part, (stored as Fields | undefined)?.[name]),
    ]),
  );
}
