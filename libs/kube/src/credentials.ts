import { readFile } from 'node:fs/promises';
import type { RequestOptions } from 'node:https';
import { KubeConfig } from '@kubernetes/client-node';
import type { TlsSettings } from './connections.ts';
import { ConfigError, messageOf } from './errors.ts';
import type { ClusterAccess } from './kubeconfig.ts';

/** Token and certificate files are read again, and a plug-in's expiry checked, this often. */
const REFRESH_MS = 10_000;

export type Authentication = Record<string, string>;

interface ExecPlugin {
  apiVersion?: string;
  env?: { name: string; value: string }[] | null;
}

/** Keeps the request headers, and through `onTls` the connections, in step with credentials that rotate. */
export class Credentials {
  private config: KubeConfig;
  private cached?: { authentication: Promise<Authentication>; until: number };

  constructor(
    private readonly access: ClusterAccess,
    private readonly onTls: (settings: TlsSettings) => void,
  ) {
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

  /** Drops credentials that got a 401, unless a refresh has replaced them already. */
  invalidate(refused: Promise<Authentication>): void {
    if (this.cached?.authentication !== refused) return;
    this.cached = undefined;
    this.config = this.newConfig();
  }

  private async refresh(): Promise<Authentication> {
    const options: RequestOptions = {};
    await this.config.applyToHTTPSOptions(options);
    this.onTls(options);
    const headers = { ...(options.headers as Record<string, string> | undefined) };
    if (options.auth) headers.Authorization = `Basic ${Buffer.from(options.auth).toString('base64')}`;
    const { tokenFile } = this.access.user;
    if (tokenFile) headers.Authorization = `Bearer ${await readFile(tokenFile, 'utf8')}`;
    if (headers.Authorization) headers.Authorization = headers.Authorization.trim();
    return headers;
  }

  private newConfig(): KubeConfig {
    const { cluster, user } = this.access;
    const exec = user.exec as ExecPlugin | null | undefined;
    const config = new KubeConfig();
    config.loadFromClusterAndUser(
      // client-node also makes an agent, which goes unused. It refuses plain HTTP, as to `kubectl proxy`, without this flag.
      {
        ...cluster,
        proxyUrl: undefined,
        skipTLSVerify: cluster.skipTLSVerify || cluster.server.startsWith('http:'),
      },
      exec ? { ...user, exec: withExecInfo(exec) } : user,
    );
    return config;
  }
}

/** Plug-ins read this variable to learn which version to answer in; client-node does not set it. */
function withExecInfo(exec: ExecPlugin): ExecPlugin {
  const info = { apiVersion: exec.apiVersion, kind: 'ExecCredential', spec: { interactive: false } };
  return {
    ...exec,
    env: [{ name: 'KUBERNETES_EXEC_INFO', value: JSON.stringify(info) }, ...(exec.env ?? [])],
  };
}
