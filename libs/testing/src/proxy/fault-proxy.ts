import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import { Agent, createServer, request as httpsRequest, type Server } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext } from 'node:tls';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { eventually } from '../eventually.ts';
import { describeIncoming, matches, type ProxiedRequest, type RequestMatch } from './matching.ts';
import { RelayedWatch } from './relayed-watch.ts';

/** Picks the requests that get a fault: the next `times` that match, or all of them until it is removed. */
export interface FaultMatch extends RequestMatch {
  times?: number;
}

export interface Fault {
  /** How many requests it has struck. */
  readonly hits: number;
  remove(): void;
}

export interface Answer {
  code: number;
  headers?: Record<string, string>;
  /** By default, a Status object for the code. */
  body?: string | object;
}

/** One request, in the hands of an interceptor. */
export interface Exchange {
  request: ProxiedRequest;
  /** As text. A pod may come as protobuf, in which only its strings can be read. */
  body: string;
  /** Has the API server deal with it now, and returns the status code. The caller hears nothing yet. */
  forward(this: void): Promise<number>;
}

/** An answer in the API server's place, a cut connection, or the real answer. */
export type Verdict = Answer | 'cut' | 'relay';

type Effect = { answer: Answer } | { wait: () => Promise<unknown> } | { dropAnswer: true };

interface Rule {
  match: FaultMatch;
  effect: Effect;
  hits: number;
}

/** A TLS proxy in front of the real API server. A request gets the oldest fault that matches it, if any. */
export class FaultProxy {
  /** Every request so far, in order of arrival. */
  readonly requests: ProxiedRequest[] = [];
  /** How many connections were accepted so far. */
  connections = 0;
  /** The path of a kubeconfig that leads through the proxy. */
  kubeconfig = '';
  /** Decides on each request, once any matching fault has let it through. */
  intercept: ((exchange: Exchange) => Promise<Verdict>) | undefined;
  /** Picks another API server's URL for a request. */
  route: ((request: ProxiedRequest) => string | undefined) | undefined;
  private port = 0;
  private readonly server: Server;
  private readonly agent: Agent;
  private readonly sockets = new Set<Socket>();
  /** By the caller's port, which a TLS socket shares with the one beneath it. */
  private readonly stalled = new Set<number | undefined>();
  private readonly rules = new Set<Rule>();
  private readonly watches = new Set<RelayedWatch>();
  private readonly holds = new Set<{ match: RequestMatch }>();

  private constructor(private readonly plane: ControlPlane) {
    // The API server's own certificate, which is valid for any port of 127.0.0.1.
    const cert = readFileSync(plane.state.certFile);
    this.agent = new Agent({ secureContext: createSecureContext({ ca: cert }), keepAlive: true });
    this.server = createServer({ cert, key: readFileSync(plane.state.keyFile) }, (incoming, response) => {
      this.handle(incoming, response).catch(() => response.destroy());
    });
    // Like the API server, leave idle connections open.
    this.server.keepAliveTimeout = 0;
    this.server.on('connection', (socket: Socket) => {
      this.connections++;
      this.sockets.add(socket);
      this.stalled.delete(socket.remotePort);
      socket.on('close', () => this.sockets.delete(socket));
    });
  }

  /** `token` goes into the proxy's kubeconfig. The proxy itself forwards whatever its caller sends. */
  static async start(plane: ControlPlane, token: string): Promise<FaultProxy> {
    const proxy = new FaultProxy(plane);
    await proxy.listen();
    proxy.kubeconfig = plane.writeKubeconfig({ server: proxy.url, token });
    return proxy;
  }

  get url(): string {
    return `https://127.0.0.1:${this.port}`;
  }

  get openConnections(): number {
    return this.sockets.size;
  }

  requestsMatching(match: RequestMatch): ProxiedRequest[] {
    return this.requests.filter((request) => matches(request, match));
  }

  openWatches(match: RequestMatch = {}): ProxiedRequest[] {
    return this.watchesMatching(match).map((watch) => watch.request);
  }

  /** Answers in the API server's place, which never sees the request. */
  respond(match: FaultMatch, answer: Answer): Fault {
    return this.addRule(match, { answer });
  }

  /** Forwards requests late. */
  delay(match: FaultMatch, ms: number): Fault {
    return this.addRule(match, { wait: () => sleep(ms, undefined, { ref: false }) });
  }

  /** Keeps requests waiting. Removing the fault forwards those whose callers have not given up. */
  hang(match: FaultMatch): Fault {
    let release: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    return this.addRule(match, { wait: () => released }, () => release());
  }

  /** Lets the API server apply the request, then cuts the connection in place of the answer. */
  dropAnswer(match: FaultMatch): Fault {
    return this.addRule(match, { dropAnswer: true });
  }

  /** Breaks the connections of open watches, and returns how many. */
  cutWatches(match: RequestMatch = {}): number {
    const watches = this.watchesMatching(match);
    for (const watch of watches) {
      watch.cut();
      this.watches.delete(watch);
    }
    return watches.length;
  }

  /** Open watches never get another byte, though their sockets stay open; later ones work. Returns how many. */
  silenceWatches(match: RequestMatch = {}): number {
    const watches = this.watchesMatching(match);
    for (const watch of watches) watch.silence();
    return watches.length;
  }

  /** No open connection, busy or idle, gets another event, or an answer to a later request. New ones work. */
  stallConnections(): void {
    this.silenceWatches();
    for (const { remotePort } of this.sockets) this.stalled.add(remotePort);
  }

  /**
   * Makes a cache stale: keeps back the events of open and later watches until the returned function is called.
   * A manager leaves an object alone until its cache shows the last write for it, even one that met a conflict.
   * To see it act meanwhile, wait until it is idle first, and refuse its writes to the held kind.
   */
  holdWatches(match: RequestMatch = {}): () => void {
    const hold = { match };
    this.holds.add(hold);
    return () => {
      this.holds.delete(hold);
      for (const watch of this.watches) watch.flush();
    };
  }

  /** Cuts every connection and refuses new ones, until the returned function is called. */
  async refuseConnections(): Promise<() => Promise<void>> {
    await this.close();
    // An outgoing connection of any process may have borrowed the port for a moment.
    return () => eventually(() => this.listen());
  }

  async stop(): Promise<void> {
    await this.close();
    this.agent.destroy();
  }

  private async listen(): Promise<void> {
    await once(this.server.listen(this.port, '127.0.0.1'), 'listening');
    this.port = (this.server.address() as AddressInfo).port;
  }

  private async close(): Promise<void> {
    const closed = new Promise((resolve) => this.server.close(resolve));
    for (const socket of this.sockets) socket.destroy();
    await closed;
  }

  private addRule(match: FaultMatch, effect: Effect, onRemove?: () => void): Fault {
    const rule: Rule = { match, effect, hits: 0 };
    this.rules.add(rule);
    return {
      get hits() {
        return rule.hits;
      },
      remove: () => {
        this.rules.delete(rule);
        onRemove?.();
      },
    };
  }

  private watchesMatching(match: RequestMatch): RelayedWatch[] {
    return [...this.watches].filter((watch) => matches(watch.request, match));
  }

  private takeEffect(request: ProxiedRequest): Effect | undefined {
    const rule = [...this.rules].find(
      ({ match, hits }) => hits < (match.times ?? Infinity) && matches(request, match),
    );
    if (rule) rule.hits++;
    return rule?.effect;
  }

  private async handle(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const request = describeIncoming(incoming);
    this.requests.push(request);
    if (this.stalled.has(incoming.socket.remotePort)) return;
    const effect = this.takeEffect(request);
    const callerLeft = new AbortController();
    response.on('close', () => {
      if (!response.writableFinished) callerLeft.abort();
    });
    const body = await buffer(incoming);

    if (effect && 'answer' in effect) {
      request.code = effect.answer.code;
      sendAnswer(response, effect.answer);
      return;
    }
    if (effect && 'wait' in effect) await effect.wait();
    let forwarded: Promise<IncomingMessage> | undefined;
    const forwardOnce = (): Promise<IncomingMessage> =>
      (forwarded ??= this.forward(
        this.route?.(request) ?? this.plane.server,
        incoming,
        body,
        callerLeft.signal,
      ));
    const verdict = await this.intercept?.({
      request,
      body: body.toString(),
      forward: async () => (await forwardOnce()).statusCode ?? 502,
    });
    if (verdict === 'cut') return void response.destroy();
    if (typeof verdict === 'object') {
      (await forwarded)?.resume();
      request.code = verdict.code;
      sendAnswer(response, verdict);
      return;
    }
    const upstream = await forwardOnce();
    if (effect && 'dropAnswer' in effect) return void response.destroy();

    request.code = upstream.statusCode ?? 502;
    response.writeHead(request.code, upstream.headers).flushHeaders();
    if (request.watch && request.code === 200) {
      const isHeld = (): boolean => [...this.holds].some(({ match }) => matches(request, match));
      const watch = new RelayedWatch(request, upstream, response, isHeld);
      this.watches.add(watch);
      response.on('close', () => this.watches.delete(watch));
    } else {
      upstream.on('error', () => response.destroy()).pipe(response);
    }
  }

  private forward(
    server: string,
    { method, url, headers }: IncomingMessage,
    body: Buffer,
    signal: AbortSignal,
  ): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      httpsRequest(server, { method, path: url, headers, agent: this.agent, signal })
        .on('response', (upstream) => resolve(upstream.on('error', () => undefined)))
        .on('error', reject)
        .end(body);
    });
  }
}

function sendAnswer(response: ServerResponse, { code, headers, body }: Answer): void {
  const reason = (STATUS_CODES[code] ?? '').replaceAll(' ', '');
  const status = {
    apiVersion: 'v1',
    kind: 'Status',
    status: 'Failure',
    code,
    reason,
    message: `injected ${code}`,
  };
  response.writeHead(code, { 'content-type': 'application/json', ...headers });
  response.end(typeof body === 'string' ? body : JSON.stringify(body ?? status));
}
