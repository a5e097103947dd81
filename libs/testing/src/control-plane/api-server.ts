import { join } from 'node:path';
import type { Child } from '../process/child.ts';
import { freePort, retryOnPortRace } from '../process/ports.ts';
import type { Sandbox } from '../process/sandbox.ts';
import type { Binaries } from '../tools/binaries.ts';
import { apiServerFlags, etcdFlags } from './flags.ts';
import { getText } from './http.ts';
import type { Access } from './kubeconfig.ts';
import { isolatedEnvironment, type State, type User, writeState } from './state.ts';

export interface ApiServerAddress {
  state: State;
  url: string;
  etcdUrl: string;
}

/** A kube-apiserver and its etcd, started by this process or borrowed from the pool. */
export interface ApiServer {
  readonly address: ApiServerAddress;
  /** Sends SIGKILL to kube-apiserver, and waits for its end. */
  kill(): Promise<void>;
  /** Starts it again on the same port. */
  revive(): Promise<void>;
  /** What became of each of the two that is no longer running. */
  failures(): Promise<string[]>;
  /** Call it once nothing uses the server any more. */
  release(): Promise<void>;
}

export function accessTo({ state, url }: ApiServerAddress, user: User): Access {
  return { server: url, caFile: state.certFile, token: state.tokens[user] };
}

/** Runs in a sandbox of this process, and ends with it. */
export class LocalApiServer implements ApiServer {
  readonly address: ApiServerAddress;
  private readonly components = new Map<keyof Binaries, Child>();
  private port = 0;

  private constructor(
    private readonly sandbox: Sandbox,
    private readonly binaries: Binaries,
    private readonly extraFlags: readonly string[],
  ) {
    this.address = { state: writeState(sandbox.folder), url: '', etcdUrl: '' };
  }

  static async start(
    sandbox: Sandbox,
    binaries: Binaries,
    extraFlags: readonly string[] = [],
  ): Promise<LocalApiServer> {
    const server = new LocalApiServer(sandbox, binaries, extraFlags);
    await retryOnPortRace(() => server.startEtcd());
    await retryOnPortRace(async () => {
      server.port = await freePort();
      server.address.url = `https://127.0.0.1:${server.port}`;
      await server.startApiServer();
    });
    return server;
  }

  async kill(): Promise<void> {
    await this.components.get('kube-apiserver')?.kill();
  }

  revive(): Promise<void> {
    return retryOnPortRace(() => this.startApiServer());
  }

  failures(): Promise<string[]> {
    return Promise.resolve([...this.components.values()].flatMap((component) => component.endReason ?? []));
  }

  release(): Promise<void> {
    return this.sandbox.close();
  }

  private async startEtcd(): Promise<void> {
    const url = `http://127.0.0.1:${await freePort()}`;
    this.address.etcdUrl = url;
    const flags = etcdFlags(this.address.state, url, `http://127.0.0.1:${await freePort()}`);
    // Its log, not its port: after a port race, another cluster's etcd would answer there.
    await this.launch('etcd', flags).waitForOutput(/ready to serve client requests/);
  }

  private async startApiServer(): Promise<void> {
    const { state, etcdUrl } = this.address;
    const flags = [...apiServerFlags(state, etcdUrl, this.port), ...this.extraFlags];
    const access = accessTo(this.address, 'harness');
    await this.launch('kube-apiserver', flags).waitUntil(() => getText(access, '/readyz'));
  }

  private launch(name: keyof Binaries, flags: readonly string[]): Child {
    const env = isolatedEnvironment(this.address.state, join(this.sandbox.folder, 'kubeconfig'));
    const component = this.sandbox.spawn(this.binaries[name], flags, { env });
    this.components.set(name, component);
    return component;
  }
}
