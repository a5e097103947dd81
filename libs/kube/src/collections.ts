import { ConnectionError } from './errors.ts';
import type { ListMeta } from './list-stream.ts';
import type { KubeObject } from './objects.ts';
import { UnknownFieldError } from './protobuf/decode.ts';
import { isPods, podReader, type Projection } from './protobuf/pods.ts';
import { decodeProtobufList, ProtobufEvents } from './protobuf/streams.ts';
import { apiVersionOf, type Resource, resourcePath } from './resource.ts';
import {
  type ApiRequest,
  type ListDecoder,
  metadataOnly,
  PROTOBUF_OR_JSON,
  type Transport,
} from './transport.ts';
import { type EventSplitter, JsonEvents, type WatchEvent } from './watch-stream.ts';

const PAGE_SIZE = 500;

export interface ListOptions {
  /** Absent for all namespaces. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** Asks for `metadata` alone. */
  metadataOnly?: boolean;
  pageSize?: number;
  projection?: Projection;
}

export interface WatchOptions extends ListOptions {
  resourceVersion?: string;
  /** When the server should end the watch. */
  timeoutSeconds?: number;
  /** A watch that is silent for longer counts as dead. Keep `timeoutSeconds` below it. */
  silenceMs?: number;
  onOpen?: () => void;
}

export interface Page<T> {
  items: T[];
  resourceVersion: string;
}

/** Sees each item of a list as it arrives, and returns what to keep of it, if anything. Only that stays in memory. */
export type Keep<T, Kept> = (item: T) => Kept | undefined;

/**
 * Lists and watches. Pods come as protobuf until the server sends a field that the schema lacks. That pod and all
 * later ones are then fetched as JSON, so a caller misses no field and sees no pod twice.
 */
export class Collections {
  private isSchemaOutdated = false;

  constructor(private readonly transport: Pick<Transport, 'list' | 'stream'>) {}

  async *pages<T extends KubeObject, Kept>(
    resource: Resource<T>,
    options: ListOptions,
    keep: Keep<T, Kept>,
    { signal, flow }: Pick<ApiRequest, 'signal' | 'flow'>,
  ): AsyncGenerator<Page<Kept>> {
    const { labelSelector, fieldSelector, pageSize = PAGE_SIZE } = options;
    let next: string | undefined;
    do {
      const items: Kept[] = [];
      const request: ApiRequest = {
        method: 'GET',
        path: resourcePath(resource, { namespace: options.namespace }),
        query: { labelSelector, fieldSelector, limit: pageSize, continue: next },
        accept: options.metadataOnly ? metadataOnly('PartialObjectMetadataList') : undefined,
        signal,
        flow,
      };
      const metadata = await this.page(resource, options, request, (item) => {
        const kept = keep(item as T);
        if (kept !== undefined) items.push(kept);
      });
      yield { items, resourceVersion: metadata.resourceVersion };
      next = metadata.continue;
    } while (next);
  }

  async *watch<T extends KubeObject>(
    resource: Resource<T>,
    options: WatchOptions,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<WatchEvent<T>> {
    const { labelSelector, fieldSelector, timeoutSeconds, silenceMs = 90_000 } = options;
    let { resourceVersion } = options;
    // Without a version, a watch begins with every object in no order, and cannot be resumed in the middle of those.
    const canResume = Boolean(resourceVersion) && resourceVersion !== '0';
    const request: ApiRequest = {
      method: 'GET',
      path: resourcePath(resource, { namespace: options.namespace }),
      query: {
        watch: true,
        allowWatchBookmarks: true,
        labelSelector,
        fieldSelector,
        resourceVersion,
        timeoutSeconds,
      },
      accept: options.metadataOnly ? metadataOnly('PartialObjectMetadata') : undefined,
      signal,
    };
    if (canResume && this.usesProtobuf(resource, options)) request.accept = PROTOBUF_OR_JSON;
    let events: EventSplitter<T> = new JsonEvents();
    const chunks = this.transport.stream(request, silenceMs, (isProtobuf) => {
      if (isProtobuf) events = new ProtobufEvents(podReader(options.projection));
      options.onOpen?.();
    });
    try {
      for await (const chunk of chunks) {
        events.add(chunk);
        for (let event = events.next(); event; event = events.next()) {
          resourceVersion = event.object.metadata.resourceVersion;
          yield event;
        }
      }
      if (events.isInsideEvent) throw new ConnectionError('the watch ended in the middle of an event');
    } catch (error) {
      if (!(error instanceof UnknownFieldError) || request.accept !== PROTOBUF_OR_JSON) throw error;
      this.isSchemaOutdated = true;
      yield* this.watch(resource, { ...options, resourceVersion, onOpen: undefined }, signal);
    }
  }

  private usesProtobuf(resource: Resource, options: ListOptions): boolean {
    return isPods(resource) && !options.metadataOnly && !this.isSchemaOutdated;
  }

  private async page(
    resource: Resource,
    options: ListOptions,
    request: ApiRequest,
    onItem: (item: KubeObject) => void,
  ): Promise<ListMeta> {
    const typeMeta = { apiVersion: apiVersionOf(resource), kind: resource.kind };
    // The items of a built-in kind's list do not say what they are.
    const deliver = (item: KubeObject): void => onItem(Object.assign(item, typeMeta));
    if (!this.usesProtobuf(resource, options)) return this.transport.list(request, deliver);

    const delivered = new Set<string>();
    let listVersion: string | undefined;
    const read = podReader(options.projection);
    const decode: ListDecoder = (body, onPod) =>
      decodeProtobufList(body, read, onPod, (list) => (listVersion = list.resourceVersion));
    const note = (pod: KubeObject): void => {
      delivered.add(pod.metadata.uid);
      deliver(pod);
    };
    try {
      return await this.transport.list({ ...request, accept: PROTOBUF_OR_JSON }, note, decode);
    } catch (error) {
      if (!(error instanceof UnknownFieldError)) throw error;
      this.isSchemaOutdated = true;
      // The same page again. A later page's token already holds the version.
      const exact = { resourceVersion: listVersion, resourceVersionMatch: 'Exact' };
      const query = request.query?.continue ? request.query : { ...request.query, ...exact };
      return this.transport.list({ ...request, query }, (pod) => {
        if (!delivered.has(pod.metadata.uid)) deliver(pod);
      });
    }
  }
}
