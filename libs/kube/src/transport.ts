import type { IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import type { ClusterAccess } from './cluster-access.ts';
import { Connections } from './connections.ts';
import { type Authentication, Credentials } from './credentials.ts';
import {
  ApiError,
  ConnectionError,
  type FailureStatus,
  KubeError,
  messageOf,
  TimeoutError,
} from './errors.ts';
import { readBytes, send } from './http.ts';
import { decodeList, type ListMeta } from './list-stream.ts';
import type { KubeObject } from './objects.ts';
import { decodeAnswer } from './protobuf/decode.ts';
import { messageNamed, PROTOBUF } from './protobuf/messages.ts';
import { decodeMetadata } from './protobuf/pods.ts';
import { RateLimiter } from './rate-limiter.ts';
import { RequestSlots } from './request-slots.ts';
import { Deadline, sleep } from './waiting.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
const MAX_ATTEMPTS = 10;
const MAX_BODY_BYTES = 256 * 1024 * 1024;
export const PROTOBUF_OR_JSON = `${PROTOBUF},application/json`;

export type ListDecoder = (body: Readable, onItem: (item: KubeObject) => void) => Promise<ListMeta>;

export interface TransportOptions {
  userAgent?: string;
  /** For a whole request, its retries included. */
  timeoutMs?: number;
  /** Requests a second; 0 or absent leaves throttling to the API server. */
  qps?: number;
  burst?: number;
  /** Called for each attempt. `code` is absent when no answer came. */
  onResponse?: (attempt: { method: string; host: string; code?: number }) => void;
}

export interface ApiRequest {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  contentType?: string;
  accept?: string;
  /**
   * Sent in place of `body` and `accept`, unless `encode` returns nothing or the server refuses protobuf. The answer
   * must be metadata alone.
   */
  protobuf?: { encode(): Buffer | undefined; accept: string };
  signal?: AbortSignal;
  /** In place of the transport's. */
  timeoutMs?: number;
  /** Whose share of the request slots and of the rate it counts against. */
  flow?: string;
  /** Waits neither for a slot nor for the rate. */
  urgent?: boolean;
  /** False turns off the retries that a Retry-After header asks for. */
  retry?: boolean;
  /** Runs just before each attempt leaves, and stops the request by throwing. */
  beforeSend?: () => void;
}

/** Requests over pooled connections to one API server, with deadlines and the retries that are always safe. */
export class Transport {
  readonly server: string;
  /** The server and the proxy before it, if any, for messages. */
  private readonly route: string;
  private readonly url: { host: string; prefix: string };
  private readonly connections: Connections;
  private readonly credentials: Credentials;
  private readonly limiter?: RateLimiter;
  private readonly slots = new RequestSlots();
  /** One for each request under way. */
  private readonly deadlines = new Set<Deadline>();
  private refusesProtobuf = false;

  constructor(
    access: ClusterAccess,
    private readonly options: TransportOptions = {},
  ) {
    this.server = access.cluster.server.replace(/\/+$/, '');
    const { host, pathname } = new URL(this.server);
    this.url = { host, prefix: pathname === '/' ? '' : pathname };
    const { proxyUrl } = access.cluster;
    this.route = proxyUrl ? `${this.server} through the proxy ${new URL(proxyUrl).host}` : this.server;
    this.connections = new Connections(access.cluster);
    this.credentials = new Credentials(access, (tls) => this.connections.use(tls));
    if (options.qps) this.limiter = new RateLimiter(options.qps, options.burst ?? 1);
  }

  json<T>(request: ApiRequest): Promise<T> {
    return this.exchange(request, async (response) => {
      const bytes = await readBytes(response, MAX_BODY_BYTES);
      return (request.protobuf && isProtobuf(response) ? decodeMetadata(bytes) : this.parse(bytes)) as T;
    });
  }

  /** Hands over a list's items one by one. A page may be of any size, so the deadline holds for each item. */
  list(
    request: ApiRequest,
    onItem: (item: KubeObject) => void,
    decodeProtobuf?: ListDecoder,
  ): Promise<ListMeta> {
    return this.exchange(request, (response, deadline) =>
      (decodeProtobuf && isProtobuf(response) ? decodeProtobuf : decodeList)(response, (item) => {
        deadline.extend();
        onItem(item);
      }),
    );
  }

  private async exchange<T>(
    request: ApiRequest,
    read: (response: IncomingMessage, deadline: Deadline) => Promise<T>,
  ): Promise<T> {
    const { flow = '', signal, urgent } = request;
    if (this.limiter && !urgent) await this.limiter.take(signal, flow);
    const releaseSlot = urgent ? undefined : await this.slots.take(flow, signal);
    const deadline = this.startDeadline(
      request,
      request.timeoutMs ?? this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS,
    );
    let sort: string | undefined;
    try {
      const result = await read(await this.open(request, deadline), deadline);
      sort = sortOf(request);
      return result;
    } catch (error) {
      throw this.explain(error, deadline);
    } finally {
      this.endDeadline(deadline);
      releaseSlot?.(sort);
    }
  }

  /** Yields a long response as it comes, and fails with a `TimeoutError` when it is silent for too long. */
  async *stream(
    request: ApiRequest,
    silenceMs: number,
    onOpen?: (isProtobuf?: boolean) => void,
  ): AsyncGenerator<Buffer> {
    const deadline = this.startDeadline(request, silenceMs);
    let response: IncomingMessage | undefined;
    try {
      response = await this.open(request, deadline);
      onOpen?.(isProtobuf(response));
      for await (const chunk of response as AsyncIterable<Buffer>) {
        deadline.extend();
        yield chunk;
      }
    } catch (error) {
      throw this.explain(error, deadline);
    } finally {
      this.endDeadline(deadline);
      response?.destroy();
    }
  }

  /** Ends the requests under way, and closes every connection. */
  close(): void {
    this.connections.renew();
    for (const deadline of this.deadlines) deadline.abort(new ConnectionError('the client was closed'));
  }

  private startDeadline({ signal }: ApiRequest, ms: number): Deadline {
    const timeout = (): Error => {
      // One connection proved dead, so the idle ones may be dead too.
      this.connections.renew();
      return new TimeoutError(`no answer from the API server at ${this.route} for ${ms / 1000} s`);
    };
    const deadline = new Deadline(ms, timeout, signal);
    this.deadlines.add(deadline);
    return deadline;
  }

  private endDeadline(deadline: Deadline): void {
    deadline.release();
    this.deadlines.delete(deadline);
  }

  /** Returns once the headers of a successful response have come. */
  private async open(request: ApiRequest, deadline: Deadline): Promise<IncomingMessage> {
    const { method, beforeSend } = request;
    const { host } = this.url;
    const path = this.pathOf(request);
    const protobuf = this.refusesProtobuf ? undefined : request.protobuf?.encode();
    const body = protobuf ?? (request.body === undefined ? undefined : JSON.stringify(request.body));
    const content = protobuf ? { body, accept: request.protobuf?.accept, contentType: PROTOBUF } : request;
    let renewedCredentials = false;
    for (let attempt = 1; ; attempt++) {
      const authentication = this.credentials.current();
      const headers = this.headersOf(content, await within(deadline, authentication));
      // Also before connecting, so that an unreachable server does not hide the error that this throws.
      beforeSend?.();
      let response: IncomingMessage;
      try {
        const { requestOptions } = this.connections;
        response = await send({ ...requestOptions, method, path, headers, body, beforeSend }, deadline);
      } catch (error) {
        this.options.onResponse?.({ method, host });
        // The server may close a pooled connection just as it is reused. Only a read is safe to repeat.
        if (method !== 'GET' || attempt > 1 || !isReset(error)) throw error;
        this.connections.renew();
        continue;
      }
      const code = response.statusCode ?? 0;
      this.options.onResponse?.({ method, host, code });
      if (code < 300) return response;

      // No webhook has a part in a read, so the fault is this server's. A new connection may reach another.
      if (method === 'GET' && code >= 500) this.connections.renew();
      const failure = new ApiError(code, failureOf(response, await readBytes(response, MAX_BODY_BYTES)));
      // A proxy that inspects requests may take only JSON.
      if (protobuf && (code === 406 || code === 415)) {
        this.refusesProtobuf = true;
        return this.open(request, deadline);
      }
      if (code === 401 && !renewedCredentials) {
        renewedCredentials = true;
        this.credentials.invalidate(authentication);
        continue;
      }
      const waitMs = retryDelayMs(response, failure);
      if (waitMs === undefined || request.retry === false || attempt >= MAX_ATTEMPTS) throw failure;
      // The server's error says more than our own timeout would.
      await sleep(waitMs, deadline.signal).catch(() => Promise.reject(failure));
    }
  }

  private pathOf({ path, query = {} }: ApiRequest): string {
    let search = '';
    for (const [name, value] of Object.entries(query)) {
      if (value !== undefined && value !== '')
        search += `${search ? '&' : '?'}${name}=${encodeURIComponent(value)}`;
    }
    return this.url.prefix + path + search;
  }

  private headersOf(
    { accept, contentType, body }: Pick<ApiRequest, 'accept' | 'contentType' | 'body'>,
    authentication: Authentication,
  ): Record<string, string | string[]> {
    return {
      ...authentication,
      'user-agent': this.options.userAgent ?? 'tutti',
      accept: accept ?? 'application/json',
      ...(body !== undefined && { 'content-type': contentType ?? 'application/json' }),
    };
  }

  private parse(bytes: Buffer): unknown {
    try {
      return JSON.parse(bytes.toString());
    } catch {
      throw new ConnectionError(`the answer from ${this.server} is not JSON: is it an API server?`);
    }
  }

  private explain(error: unknown, { reason }: Deadline): unknown {
    if (error instanceof KubeError) return error;
    if (reason) return reason;
    // Every network, TLS and protocol failure has a `code`. Anything else comes from `beforeSend`, or is a bug.
    if (!(typeof error === 'object' && error !== null && 'code' in error)) return error;
    const cause = messageOf(error).trim();
    return new ConnectionError(`cannot reach the API server at ${this.route}: ${cause}`, { cause: error });
  }
}

function isProtobuf({ headers }: IncomingMessage): boolean {
  return headers['content-type']?.startsWith(PROTOBUF) ?? false;
}

/** The `Accept` header that asks for an object's or a list's metadata alone. */
export function metadataOnly(kind: string, mediaType = 'application/json'): string {
  return `${mediaType};as=${kind};g=meta.k8s.io;v=v1`;
}

/** Like `abortable`, without the cost of a signal. */
function within<T>(deadline: Deadline, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    deadline.onAbort(reject);
    work.then(resolve, reject);
  });
}

/** Requests with the same verb and resource take about as long. */
function sortOf({ method, path }: ApiRequest): string {
  return method + (/\/namespaces\/[^/]+(\/[^/]+)/.exec(path)?.[1] ?? '');
}

function isReset(error: unknown): boolean {
  return ['ECONNRESET', 'EPIPE'].includes((error as NodeJS.ErrnoException).code ?? '');
}

function retryDelayMs({ headers }: IncomingMessage, failure: ApiError): number | undefined {
  const header = headers['retry-after'];
  const retryable = failure.code === 429 || failure.code >= 500;
  // Waiting does not help with a version that the server never had.
  if (!header || !retryable || failure.hasCause('ResourceVersionTooLarge')) return undefined;
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Number.isNaN(ms) ? undefined : Math.min(Math.max(ms, 0), 3_600_000);
}

function failureOf(response: IncomingMessage, bytes: Buffer): FailureStatus {
  const text = bytes.toString();
  try {
    if (isProtobuf(response)) return decodeAnswer(messageNamed('Status'), bytes) as FailureStatus;
    const status = JSON.parse(text) as FailureStatus & { kind?: string };
    if (status.kind === 'Status') return status;
  } catch {
    // A proxy, or the server's router, answers in plain text.
  }
  return { message: text.trim().replace(/\s+/g, ' ').slice(0, 200) };
}
