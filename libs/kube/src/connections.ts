import { createSecureContext, type ConnectionOptions } from 'node:tls';
import type { Cluster } from '@kubernetes/client-node';
import { type Dispatcher, Pool, ProxyAgent } from 'undici';

/** Below the idle limits of common load balancers, which drop a connection without saying so. */
const IDLE_SOCKET_MS = 30_000;

/** Each request has a deadline of its own. */
const POOL_OPTIONS = { keepAliveTimeout: IDLE_SOCKET_MS, headersTimeout: 0, bodyTimeout: 0 };

export type TlsSettings = Pick<
  ConnectionOptions,
  'ca' | 'cert' | 'key' | 'servername' | 'rejectUnauthorized'
>;

/** The keep-alive connections to one API server. undici needs far less CPU time for a request than node:https. */
export class Connections {
  private pool?: Dispatcher;
  /** Those that still carry a watch or a slow request. */
  private readonly retired = new Set<Dispatcher>();
  private tls: ConnectionOptions = {};
  private certificates?: string;

  constructor(private readonly cluster: Pick<Cluster, 'server' | 'proxyUrl'>) {}

  get dispatcher(): Dispatcher {
    return (this.pool ??= this.open());
  }

  /** Later requests use these. Throws, and changes nothing, if a key does not fit its certificate. */
  use({ ca, cert, key, servername, rejectUnauthorized }: TlsSettings): void {
    const certificates = [ca, cert, key as Buffer | string | undefined].flat().join('\n');
    if (certificates === this.certificates) return;
    this.tls = {
      secureContext: createSecureContext({ ca, cert, key }),
      ...(servername && { servername }),
      ...(rejectUnauthorized === false && { rejectUnauthorized }),
    };
    this.certificates = certificates;
    this.renew();
  }

  /** Later requests get new connections. Those under way run to their end. */
  renew(): void {
    const { pool } = this;
    if (!pool) return;
    this.pool = undefined;
    this.retired.add(pool);
    pool.close(() => this.retired.delete(pool));
  }

  close(): void {
    this.renew();
    for (const pool of this.retired) pool.destroy(() => undefined);
  }

  private open(): Dispatcher {
    const { server, proxyUrl } = this.cluster;
    return proxyUrl
      ? new ProxyAgent({ ...POOL_OPTIONS, uri: proxyUrl, requestTls: this.tls })
      : new Pool(new URL(server).origin, { ...POOL_OPTIONS, connect: this.tls });
  }
}
