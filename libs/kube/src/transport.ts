import { setImmediate as nextTurn } from 'node:timers/promises';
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
import { Exchange, type Head } from './exchange.ts';
import type { ClusterAccess } from './kubeconfig.ts';
import { RateLimiter } from './rate-limiter.ts';
import { RequestSlots } from './request-slots.ts';
import { TimeLimit } from './time-limit.ts';
import { sleep } from './waiting.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
const MAX_ATTEMPTS = 10;
const SLOTS = 32;
const SLOW_REQUEST_MS = 1000;
const MAX_BODY_BYTES = 256 * 1024 * 1024;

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
  signal?: AbortSignal;
  /** False takes a refusal as the answer, even if the server invites another try. */
  retry?: boolean;
  /** Runs just before each attempt leaves, and stops the request by throwing. */
  beforeSend?: () => void;
}

/** JSON over pooled connections to one API server, with deadlines and the retries that are always safe. */
export class Transport {
  readonly server: string;
  private readonly url: Pick<URL, 'origin' | 'host'> & { prefix: string };
  private readonly connections: Connections;
  private readonly credentials: Credentials;
  private readonly limiter?: RateLimiter;
  private readonly slots = new RequestSlots(SLOTS, SLOW_REQUEST_MS);

  constructor(
    access: ClusterAccess,
    private readonly options: TransportOptions = {},
  ) {
    this.server = access.cluster.server.replace(/\/+$/, '');
    const { origin, host, pathname } = new URL(this.server);
    this.url = { origin, host, prefix: pathname === '/' ? '' : pathname };
    this.connections = new Connections(access.cluster);
    this.credentials = new Credentials(access, (tls) => this.connections.use(tls));
    if (options.qps) this.limiter = new RateLimiter(options.qps, options.burst ?? 1);
  }

  async json<T>(request: ApiRequest): Promise<T> {
    if (this.limiter) await this.limiter.take(request.signal);
    const releaseSlot = await this.slots.take(request.signal);
    const limit = this.limit(request, this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
    try {
      const exchange = await this.open(request, limit);
      return this.parse(await exchange.text()) as T;
    } catch (error) {
      throw this.explain(error, limit);
    } finally {
      limit.release();
      // undici frees the connection only then, and a request that came sooner would open another.
      await nextTurn();
      releaseSlot();
    }
  }

  /** Yields a long answer as it comes, and fails with a `TimeoutError` when it is silent for too long. */
  async *stream(request: ApiRequest, silenceMs: number, onOpen?: () => void): AsyncGenerator<Buffer> {
    const limit = this.limit(request, silenceMs);
    let exchange: Exchange | undefined;
    try {
      exchange = await this.open(request, limit);
      onOpen?.();
      for (let chunk = await exchange.read(); chunk; chunk = await exchange.read()) {
        if (limit.reason) throw limit.reason;
        limit.extend();
        yield chunk;
      }
    } catch (error) {
      throw this.explain(error, limit);
    } finally {
      limit.release();
      exchange?.abort(new ConnectionError('the reader has left'));
    }
  }

  close(): void {
    this.connections.close();
  }

  private limit({ signal }: ApiRequest, ms: number): TimeLimit {
    const timeout = (): Error => {
      // One connection proved dead, so its idle neighbours are not to be trusted either.
      this.connections.renew();
      return new TimeoutError(`no answer from the API server at ${this.server} for ${ms / 1000} s`);
    };
    return new TimeLimit(ms, timeout, signal);
  }

  /** Returns once the head of a successful answer has come. */
  private async open(request: ApiRequest, limit: TimeLimit): Promise<Exchange> {
    const { method } = request;
    const { origin, host } = this.url;
    const path = this.pathOf(request);
    const body = request.body === undefined ? undefined : JSON.stringify(request.body);
    let renewedCredentials = false;
    for (let attempt = 1; ; attempt++) {
      const authentication = this.credentials.current();
      const headers = this.headersOf(request, await limit.wait(authentication));
      // Also before connecting, so that a guard's refusal is not hidden by a server that is away.
      request.beforeSend?.();
      const exchange = new Exchange(MAX_BODY_BYTES, request.beforeSend);
      this.connections.dispatcher.dispatch({ origin, path, method, headers, body }, exchange);
      limit.onEnd((reason) => exchange.abort(reason));
      let head: Head;
      try {
        head = await exchange.head();
      } catch (error) {
        this.options.onResponse?.({ method, host });
        // The server may close a pooled connection just as it is reused. Only a read is safe to repeat.
        if (method !== 'GET' || attempt > 1 || !isReset(error)) throw error;
        this.connections.renew();
        continue;
      }
      const { code } = head;
      this.options.onResponse?.({ method, host, code });
      if (code < 300) return exchange;

      const failure = new ApiError(code, failureOf(await exchange.text()));
      if (code === 401 && !renewedCredentials) {
        renewedCredentials = true;
        this.credentials.reject(authentication);
        continue;
      }
      const waitMs = retryDelayMs(head, failure);
      if (waitMs === undefined || request.retry === false || attempt >= MAX_ATTEMPTS) throw failure;
      const ended = new AbortController();
      // The server's refusal says more than our own deadline would.
      limit.onEnd(() => ended.abort(failure));
      await sleep(waitMs, ended.signal);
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
    { accept, contentType, body }: ApiRequest,
    authentication: Authentication,
  ): Record<string, string> {
    return {
      ...authentication,
      'user-agent': this.options.userAgent ?? 'tutti',
      accept: accept ?? 'application/json',
      ...(body !== undefined && { 'content-type': contentType ?? 'application/json' }),
    };
  }

  private parse(text: string): unknown {
    try {
      return JSON.parse(text);
    } catch {
      throw new ConnectionError(`the answer from ${this.server} is not JSON: is it an API server?`);
    }
  }

  private explain(error: unknown, { reason }: TimeLimit): unknown {
    if (error instanceof KubeError) return error;
    if (reason) return reason;
    // Every network, TLS and protocol failure has a `code`. Anything else is a guard's refusal, or a bug.
    if (!(typeof error === 'object' && error !== null && 'code' in error)) return error;
    const cause = messageOf(error).trim();
    return new ConnectionError(`cannot reach the API server at ${this.server}: ${cause}`, { cause: error });
  }
}

function isReset(error: unknown): boolean {
  return ['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET'].includes((error as NodeJS.ErrnoException).code ?? '');
}

function retryDelayMs({ headers }: Head, failure: ApiError): number | undefined {
  const header = headers['retry-after'];
  const retryable = failure.code === 429 || failure.code >= 500;
  // Waiting does not help with a version that the server never had.
  if (!header || !retryable || failure.hasCause('ResourceVersionTooLarge')) return undefined;
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Number.isNaN(ms) ? undefined : Math.min(Math.max(ms, 0), 3_600_000);
}

function failureOf(text: string): FailureStatus {
  try {
    const status = JSON.parse(text) as FailureStatus & { kind?: string };
    if (status.kind === 'Status') return status;
  } catch {
    // A proxy, or the server's router, answers in plain text.
  }
  return { message: text.trim().replace(/\s+/g, ' ').slice(0, 200) };
}
