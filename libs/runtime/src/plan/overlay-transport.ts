import {
  ApiError,
  type ApiRequest,
  type ApiTransport,
  apiVersionOf,
  type KubeObject,
  type ListOptions,
  type Resource,
  resourceName,
} from '@tutti/kube';
import { Notifier } from '../notifier.ts';
import { listFilter } from './list-filter.ts';
import type { Entry, Overlay, Target } from './overlay.ts';
import type { Writes } from './writes.ts';

const PATH =
  /^\/(?:api|apis\/([^/]+))\/([^/]+)(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?(?:\/([^/]+))?$/;

interface Address {
  resource: Resource;
  namespace?: string;
  name?: string;
  subresource?: string;
}

/** Answers a `KubeClient` from the overlay. It has no connection of its own, so no write can leave the process. */
export class OverlayTransport implements ApiTransport {
  readonly server: string;
  /** Notified when a watch has opened, or has handed over an event. */
  readonly changes = new Notifier();
  private readonly resources: Map<string, Resource>;
  /** For each open watch: the entries that its cache has yet to take in. */
  private readonly backlogs = new Set<Entry[]>();

  constructor(
    private readonly overlay: Overlay,
    private readonly writes: Writes,
    known: readonly Resource[],
    private readonly writer: () => Target | undefined,
  ) {
    this.server = overlay.reader.server;
    this.resources = new Map(known.map((resource) => [resourceName(resource), resource]));
  }

  /** Whether every cache shows every write. */
  get isDelivered(): boolean {
    return [...this.backlogs].every((backlog) => backlog.length === 0);
  }

  async json<T>(request: ApiRequest): Promise<T> {
    const address = this.addressOf(request.path);
    if (!address && request.method === 'GET') return this.overlay.reader.read(request.path);
    const name = address?.name ?? (request.body as Partial<KubeObject> | undefined)?.metadata?.name;
    if (!address || !name || (request.method === 'GET' && address.subresource))
      throw new Error(`a plan cannot answer ${request.method} ${request.path}`);
    const entry = await this.overlay.entryOf(address.resource, { namespace: address.namespace, name });
    if (request.method !== 'GET') {
      entry.writer ??= this.writer();
      return (await this.writes.apply(entry, request, address.subresource)) as T;
    }
    if (entry.after) return structuredClone(entry.after) as T;
    throw new ApiError(404, { reason: 'NotFound', message: `${address.resource.kind} ${name} not found` });
  }

  async list(request: ApiRequest, onItem: (item: KubeObject) => void): Promise<{ resourceVersion: string }> {
    const { resource, options } = this.listOf(request);
    await this.overlay.list(resource, options, onItem);
    return { resourceVersion: '1' };
  }

  /** A watch that tells only of the overlay's changes. */
  async *stream(request: ApiRequest, _silenceMs: number, onOpen?: () => void): AsyncGenerator<Buffer> {
    const { resource, options } = this.listOf(request);
    const isListed = listFilter(options);
    const backlog: Entry[] = [];
    const arrivals = new Notifier();
    const unsubscribe = this.overlay.subscribe((entry) => {
      if (resourceName(entry.resource) !== resourceName(resource)) return;
      if (options.namespace && entry.key.namespace !== options.namespace) return;
      backlog.push(entry);
      arrivals.notify();
    });
    this.backlogs.add(backlog);
    onOpen?.();
    try {
      for (; ; backlog.shift()) {
        this.changes.notify();
        await arrivals.until(() => backlog.length > 0, request.signal);
        const { key, after } = backlog[0] as Entry;
        const gone = {
          apiVersion: apiVersionOf(resource),
          kind: resource.kind,
          metadata: { ...key, resourceVersion: '1' },
        };
        const event =
          after && isListed(after) ? { type: 'MODIFIED', object: after } : { type: 'DELETED', object: gone };
        yield Buffer.from(`${JSON.stringify(event)}\n`);
      }
    } finally {
      unsubscribe();
      this.backlogs.delete(backlog);
    }
  }

  close(): void {
    // Each watch ends by its own signal.
  }

  private listOf({ path, query = {}, accept }: ApiRequest): { resource: Resource; options: ListOptions } {
    const address = this.addressOf(path);
    if (!address) throw new Error(`a plan cannot list ${path}`);
    const { labelSelector, fieldSelector } = query as ListOptions;
    const metadataOnly = accept?.includes('PartialObjectMetadata');
    return {
      resource: address.resource,
      options: { namespace: address.namespace, labelSelector, fieldSelector, metadataOnly },
    };
  }

  private addressOf(path: string): Address | undefined {
    const [, group = '', version, ...rest] = PATH.exec(path) ?? [];
    const [namespace, plural, name, subresource] = rest.map(
      (part?: string) => part && decodeURIComponent(part),
    );
    if (!version || !plural) return undefined;
    const known = this.resources.get(resourceName({ group, plural }));
    const resource =
      known?.version === version
        ? known
        : {
            group,
            version,
            plural,
            kind: known?.kind ?? plural,
            namespaced: known?.namespaced ?? namespace !== undefined,
          };
    return { resource, namespace, name, subresource };
  }
}
