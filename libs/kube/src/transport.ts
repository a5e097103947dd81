import type { IncomingMessage } from 'node:http';
import { Credentials } from './credentials.ts';
import {
  ApiError,
  ConnectionError,
  type FailureStatus,
  KubeError,
  messageOf,
  TimeoutError,
} from './errors.ts';
import { readBody, send } from './http.ts';
import type { ClusterAccess } from './kubeconfig.ts';
import { RateLimiter } from './rate-limiter.ts';
import { RequestSlots } from './request-slots.ts';
import { abortable, Deadline, sleep } from './waiting.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
const MAX_ATTEMPTS = 10;
const SLOTS = 32;
const SLOW_REQUEST_MS = 1000;
const MAX_BODY_BYTES = 256 * 1024 * 1024;
const MAX_FAILURE_BYTES = 1024 * 1024;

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
  private readonly credentials: Credentials;
  private readonly limiter?: RateLimiter;
  private readonly slots = new RequestSlots(SLOTS, SLOW_REQUEST_MS);

  constructor(
    access: ClusterAccess,
    private readonly options: TransportOptions = {},
  ) {
    this.server = access.cluster.server.replace(/\/+$/, '');
    this.credentials = new Credentials(access);
    if (options.qps) this.limiter = new RateLimiter(options.qps, options.burst ?? 1);
  }

  async json<T>(request: ApiRequest): Promise<T> {
    await this.limiter?.take(request.signal);
    const releaseSlot = await this.slots.take(request.signal);
    const deadline = this.deadline(request, this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
    try {
      const response = await this.open(request, deadline.signal);
      return this.parse(await readBody(response, MAX_BODY_BYTES)) as T;
    } catch (error) {
      throw this.explain(error, deadline.signal);
    } finally {
      deadline.release();
      releaseSlot();
    }
  }

  /** Yields a long answer as it comes, and fails with a `TimeoutError` when it is silent for too long. */
  async *stream(request: ApiRequest, silenceMs: number, onOpen?: () => void): AsyncGenerator<Buffer> {
    const deadline = this.deadline(request, silenceMs);
    try {
      const response = await this.open(request, deadline.signal);
      onOpen?.();
      for await (const chunk of response as AsyncIterable<Buffer>) {
        deadline.extend();
        yield chunk;
      }
    } catch (error) {
      throw this.explain(error, deadline.signal);
    } finally {
      deadline.release();
    }
  }

  close(): void {
    this.credentials.close();
  }

  private deadline({ signal }: ApiRequest, ms: number): Deadline {
    const timeout = (): Error => {
      this.credentials.dropIdleConnections();
      return new TimeoutError(`no answer from the API server at ${this.server} for ${ms / 1000} s`);
    };
    return new Deadline(ms, timeout, signal);
  }

  private async open(request: ApiRequest, signal: AbortSignal): Promise<IncomingMessage> {
    const { method } = request;
    const url = this.urlOf(request);
    const body = request.body === undefined ? undefined : JSON.stringify(request.body);
    let renewedCredentials = false;
    for (let attempt = 1; ; attempt++) {
      const authentication = this.credentials.current();
      const { agent, headers } = await abortable(authentication, signal);
      request.beforeSend?.();
      let response: IncomingMessage;
      try {
        const allHeaders = { ...headers, ...this.headersOf(request, body) };
        response = await send(url, { method, agent, signal, headers: allHeaders }, body);
      } catch (error) {
        this.options.onResponse?.({ method, host: url.host });
        // The server may close a pooled connection just as it is reused. Only a read is safe to repeat.
        if (method !== 'GET' || attempt > 1 || !isReset(error)) throw error;
        this.credentials.dropIdleConnections();
        continue;
      }
      const code = response.statusCode ?? 0;
      this.options.onResponse?.({ method, host: url.host, code });
      if (code >= 200 && code < 300) return response;

      const failure = new ApiError(code, failureOf(await readBody(response, MAX_FAILURE_BYTES)));
      if (code === 401 && !renewedCredentials) {
        renewedCredentials = true;
        this.credentials.reject(authentication);
        continue;
      }
      const waitMs = retryDelayMs(response, failure);
      if (waitMs === undefined || request.retry === false || attempt >= MAX_ATTEMPTS) throw failure;
      await sleep(waitMs, signal).catch(() => {
        // The server's refusal says more than our own deadline would.
        throw failure;
      });
    }
  }

  private urlOf({ path, query = {} }: ApiRequest): URL {
    const url = new URL(this.server + path);
    for (const [name, value] of Object.entries(query)) {
      if (value !== undefined && value !== '') url.searchParams.set(name, String(value));
    }
    return url;
  }

  private headersOf({ accept, contentType }: ApiRequest, body?: string): Record<string, string | number> {
    return {
      'User-Agent': this.options.userAgent ?? 'tutti',
      Accept: accept ?? 'application/json',
      ...(body !== undefined && {
        'Content-Type': contentType ?? 'application/json',
        'Content-Length': Buffer.byteLength(body),
      }),
    };
  }

  private parse(text: string): unknown {
    try {
      return JSON.parse(text);
    } catch {
      throw new ConnectionError(`the answer from ${this.server} is not JSON: is it an API server?`);
    }
  }

  private explain(error: unknown, signal: AbortSignal): unknown {
    if (error instanceof KubeError) return error;
    if (signal.aborted) return signal.reason;
    // Node gives every network and TLS failure a code. Anything else is a guard's refusal, or a bug.
    if ((error as NodeJS.ErrnoException).code === undefined) return error;
    const cause = messageOf(error).trim();
    return new ConnectionError(`cannot reach the API server at ${this.server}: ${cause}`, { cause: error });
  }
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

function failureOf(text: string): FailureStatus {
  try {
    const status = JSON.parse(text) as FailureStatus & { kind?: string };
    if (status.kind === 'Status') return status;
  } catch {
    // A proxy, or the server's router, answers in plain text.
  }
  return { message: text.trim().replace(/\s+/g, ' ').slice(0, 200) };
}
