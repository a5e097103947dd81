import { Agent, type ClientRequest } from 'node:http';
import { Agent as HttpsAgent, type RequestOptions } from 'node:https';
import { checkServerIdentity, type ConnectionOptions, createSecureContext } from 'node:tls';
import { urlToHttpOptions } from 'node:url';
import type { Cluster } from '@kubernetes/client-node';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { SocksProxyAgent } from 'socks-proxy-agent';

const AGENT_OPTIONS = {
  keepAlive: true,
  keepAliveMsecs: 60_000,
  // Closes an idle connection sooner than common load balancers, which drop it without saying so.
  timeout: 30_000,
};

export type TlsSettings = Pick<
  ConnectionOptions,
  'ca' | 'cert' | 'key' | 'servername' | 'rejectUnauthorized'
>;

/** The pool of keep-alive connections to one API server. */
export class Connections {
  private readonly address: Pick<RequestOptions, 'protocol' | 'hostname' | 'port'>;
  private current?: RequestOptions & { agent: Agent };
  private tls: Pick<ConnectionOptions, 'secureContext'> & RequestOptions = {};
  private certificates?: string;

  constructor(private readonly cluster: Pick<Cluster, 'server' | 'proxyUrl'>) {
    const { protocol, hostname, port } = urlToHttpOptions(new URL(cluster.server));
    this.address = { protocol, hostname, port };
  }

  /** The options that send a request through this pool. */
  get requestOptions(): RequestOptions {
    return (this.current ??= { ...this.address, ...this.tls, agent: this.newAgent() });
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
    // For a server with an IP address, socks-proxy-agent would check the certificate against another name.
    if (this.cluster.proxyUrl)
      this.tls.checkServerIdentity = (_, certificate) =>
        checkServerIdentity(servername || (this.address.hostname ?? ''), certificate);
    this.certificates = certificates;
    this.renew();
  }

  /** Later requests get new connections. Idle ones close now, and the others when their request ends. */
  renew(): void {
    const agent = this.current?.agent;
    if (!agent) return;
    this.current = undefined;
    agent.maxFreeSockets = 0;
    for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
  }

  private newAgent(): Agent {
    const { proxyUrl } = this.cluster;
    if (proxyUrl) return proxyAgent(proxyUrl);
    return this.address.protocol === 'https:' ? new HttpsAgent(AGENT_OPTIONS) : new Agent(AGENT_OPTIONS);
  }
}

function proxyAgent(url: string): Agent {
  if (/^socks/i.test(url)) {
    // As with kubectl, the proxy resolves the server's name.
    const agent = new SocksProxyAgent(url.replace(/^socks5:/i, 'socks5h:'), AGENT_OPTIONS);
    // Or it would also close a watch that is quiet for that long.
    agent.timeout = null;
    return agent;
  }
  const agent = new HttpsProxyAgent(url, AGENT_OPTIONS);
  // Or the proxy's 403 or 404 would pass for the API server's.
  agent.on('proxyConnect', ({ statusCode }: { statusCode: number }, request: ClientRequest) => {
    if (statusCode !== 200) request.destroy(new Error(`the proxy answered HTTP ${statusCode}`));
  });
  return agent;
}
