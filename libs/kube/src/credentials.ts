import { readFile } from 'node:fs/promises';
import type { Agent } from 'node:http';
import type { RequestOptions } from 'node:https';
import { KubeConfig } from '@kubernetes/client-node';
import { ConfigError, messageOf } from './errors.ts';
import type { ClusterAccess } from './kubeconfig.ts';

/** Token and certificate files are read again, and a plug-in's expiry checked, this often. */
const REFRESH_MS = 10_000;

/** Below the idle limits of common load balancers, which drop a connection without saying so. */
const IDLE_SOCKET_MS = 30_000;

export interface Authentication {
  agent: Agent;
  headers: Record<string, string>;
}

interface ExecPlugin {
  apiVersion?: string;
  env?: { name: string; value: string }[] | null;
}

/** Keeps a connection pool and the request headers in step with credentials that rotate. */
export class Credentials {
  private config: KubeConfig;
  private pool?: { agent: Agent; certificates: string };
  private cached?: { authentication: Promise<Authentication>; until: number };

  constructor(private readonly access: ClusterAccess) {
    this.config = this.newConfig();
  }

  /** Concurrent callers share one refresh, so a plug-in runs once for all of them. */
  current(): Promise<Authentication> {
    const now = performance.now();
    if (this.cached && now < this.cached.until) return this.cached.authentication;
    const authentication = this.refresh().catch((error: unknown) => {
      this.cached = undefined;
      const cause = messageOf(error).trim() || 'its credential plug-in failed';
      throw new ConfigError(`cannot get credentials from ${this.access.source}: ${cause}`);
    });
    this.cached = { authentication, until: now + REFRESH_MS };
    return authentication;
  }

  /** The server refused these credentials: forget them, unless newer ones are already on their way. */
  reject(refused: Promise<Authentication>): void {
    if (this.cached?.authentication !== refused) return;
    this.cached = undefined;
    this.config = this.newConfig();
  }

  /** One pooled connection proved dead, so its idle neighbours are not to be trusted either. */
  dropIdleConnections(): void {
    for (const socket of Object.values(this.pool?.agent.freeSockets ?? {}).flat()) socket?.destroy();
  }

  close(): void {
    this.pool?.agent.destroy();
  }

  private async refresh(): Promise<Authentication> {
    let options = await this.requestOptions();
    if (this.pool && this.pool.certificates !== certificatesOf(options)) {
      // client-node keeps one agent per KubeConfig, bound to the certificates that it first saw.
      this.config = this.newConfig();
      options = await this.requestOptions();
    }
    const certificates = certificatesOf(options);
    if (this.pool?.certificates !== certificates) {
      this.dropIdleConnections();
      this.pool = { agent: Object.assign(options.agent as Agent, { keepAlive: true }), certificates };
    }
    const headers = { ...(options.headers as Record<string, string> | undefined) };
    if (options.auth) headers.Authorization = `Basic ${Buffer.from(options.auth).toString('base64')}`;
    const { tokenFile } = this.access.user;
    if (tokenFile) headers.Authorization = `Bearer ${await readFile(tokenFile, 'utf8')}`;
    if (headers.Authorization) headers.Authorization = headers.Authorization.trim();
    return { agent: this.pool.agent, headers };
  }

  private async requestOptions(): Promise<RequestOptions> {
    const options: RequestOptions = { timeout: IDLE_SOCKET_MS };
    await this.config.applyToHTTPSOptions(options);
    return options;
  }

  private newConfig(): KubeConfig {
    const { cluster, user } = this.access;
    const exec = user.exec as ExecPlugin | null | undefined;
    const config = new KubeConfig();
    config.loadFromClusterAndUser(
      // client-node wants this flag before it speaks plain HTTP, as to `kubectl proxy`.
      cluster.server.startsWith('http:') ? { ...cluster, skipTLSVerify: true } : cluster,
      exec ? { ...user, exec: withExecInfo(exec) } : user,
    );
    return config;
  }
}

function certificatesOf({ ca, cert, key }: RequestOptions): string {
  return [ca, cert, key as Buffer | string | undefined].flat().join('\n');
}

/** Plug-ins read this variable to learn which version to answer in; client-node does not set it. */
function withExecInfo(exec: ExecPlugin): ExecPlugin {
  const info = { apiVersion: exec.apiVersion, kind: 'ExecCredential', spec: { interactive: false } };
  return {
    ...exec,
    env: [{ name: 'KUBERNETES_EXEC_INFO', value: JSON.stringify(info) }, ...(exec.env ?? [])],
  };
}
