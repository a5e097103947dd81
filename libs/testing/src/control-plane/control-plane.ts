import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Child } from '../process/child.ts';
import { freePort, retryOnPortRace } from '../process/ports.ts';
import type { Sandbox } from '../process/sandbox.ts';
import type { Binaries } from '../tools/binaries.ts';
import { apiServerFlags, controllerManagerFlags, etcdFlags, schedulerFlags } from './flags.ts';
import { getText } from './http.ts';
import { type Access, writeKubeconfig } from './kubeconfig.ts';
import { isolatedEnvironment, type State, type User, writeState } from './state.ts';

/** Real etcd, kube-apiserver, controller-manager and scheduler. They end when their sandbox is closed. */
export class ControlPlane {
  readonly state: State;
  /** The path of the administrator's kubeconfig. */
  readonly kubeconfig: string;
  /** The audit log's length when the present API server started. Requests before it are over. */
  auditLogStart = 0;
  private readonly env: NodeJS.ProcessEnv;
  private readonly components = new Map<keyof Binaries, Child>();
  private etcdUrl = '';
  private port = 0;
  private kubeconfigCount = 0;

  constructor(
    readonly sandbox: Sandbox,
    readonly binaries: Binaries,
    private readonly extraApiServerFlags: readonly string[] = [],
  ) {
    this.state = writeState(sandbox.folder);
    this.kubeconfig = join(sandbox.folder, 'kubeconfig');
    this.env = isolatedEnvironment(this.state, this.kubeconfig);
  }

  get server(): string {
    return `https://127.0.0.1:${this.port}`;
  }

  access(user: User = 'admin'): Access {
    return { server: this.server, caFile: this.state.certFile, token: this.state.tokens[user] };
  }

  /** Writes a kubeconfig that differs from the administrator's as given, and returns its path. */
  writeKubeconfig(access: Partial<Access>): string {
    const path = join(this.sandbox.folder, `kubeconfig-${++this.kubeconfigCount}`);
    return writeKubeconfig(path, { ...this.access(), ...access });
  }

  /** Starts etcd and the API server. */
  async startApi(): Promise<void> {
    await retryOnPortRace(() => this.startEtcd());
    await retryOnPortRace(async () => {
      this.port = await freePort();
      await this.startApiServer();
    });
    writeKubeconfig(this.kubeconfig, this.access());
  }

  /**
   * Starts the controller-manager and the scheduler. Install CRDs first: the garbage collector and the
   * quota controller look for new kinds at their start, and then only every 30 s.
   */
  async startControllers(more: readonly string[] = []): Promise<void> {
    const controllerManager = this.launch(
      'kube-controller-manager',
      controllerManagerFlags(this.writeKubeconfig(this.access('controllerManager')), more),
    );
    const scheduler = this.launch(
      'kube-scheduler',
      schedulerFlags(this.writeKubeconfig(this.access('scheduler'))),
    );
    await Promise.all([
      controllerManager.waitUntil(() =>
        getText(this.access(), '/api/v1/namespaces/default/serviceaccounts/default'),
      ),
      scheduler.waitUntil(() => expectOutput(scheduler, /Starting Kubernetes Scheduler/)),
    ]);
  }

  /** Kills the API server and starts it again on the same port, running `whileDown` in between. */
  async restartApiServer(whileDown?: () => unknown): Promise<void> {
    await this.components.get('kube-apiserver')?.kill();
    this.auditLogStart = statSync(this.state.auditLog).size;
    try {
      await whileDown?.();
    } finally {
      await retryOnPortRace(() => this.startApiServer());
    }
  }

  /**
   * Makes every resourceVersion and continue token given out so far answer 410. The watch cache forgets
   * its history only in a restart, and etcd only in a compaction, so this does both.
   */
  async expireResourceVersions(): Promise<void> {
    await this.restartApiServer(async () => {
      // A watch may resume from just before the oldest revision kept, so move on by two.
      const put = { key: btoa('/tutti/filler'), value: '' };
      await this.callEtcd('put', put);
      await this.callEtcd('compaction', { revision: await this.callEtcd('put', put) });
    });
  }

  /** Deletes what etcd holds under a prefix such as `/registry/pods/`, at once and past every finalizer. */
  async erase(prefix: `/registry/${string}/`): Promise<void> {
    // "0" is the character after "/".
    await this.callEtcd('deleterange', { key: btoa(prefix), range_end: btoa(prefix.replace(/\/$/, '0')) });
  }

  /** What became of each component that is no longer running. */
  failures(): string[] {
    return [...this.components.values()]
      .filter((component) => component.ended.aborted)
      .map((component) => (component.ended.reason as Error).message);
  }

  kubectl(args: readonly string[], stdin?: string): Promise<string> {
    return this.sandbox.run(this.binaries.kubectl, args, { env: this.env, stdin });
  }

  helm(args: readonly string[], stdin?: string): Promise<string> {
    return this.sandbox.run(this.binaries.helm, args, { env: this.env, stdin });
  }

  private async startEtcd(): Promise<void> {
    this.etcdUrl = `http://127.0.0.1:${await freePort()}`;
    const etcd = this.launch(
      'etcd',
      etcdFlags(this.state, this.etcdUrl, `http://127.0.0.1:${await freePort()}`),
    );
    // Its log, not its port: after a port race, another cluster's etcd would answer there.
    await etcd.waitUntil(() => expectOutput(etcd, /ready to serve client requests/));
  }

  private async startApiServer(): Promise<void> {
    const flags = [...apiServerFlags(this.state, this.etcdUrl, this.port), ...this.extraApiServerFlags];
    await this.launch('kube-apiserver', flags).waitUntil(() => getText(this.access(), '/readyz'));
  }

  private launch(name: keyof Binaries, flags: readonly string[]): Child {
    const component = this.sandbox.spawn(this.binaries[name], flags, { env: this.env });
    this.components.set(name, component);
    return component;
  }

  /** Returns etcd's revision after the call. */
  private async callEtcd(method: string, body: object): Promise<string> {
    const response = await fetch(`${this.etcdUrl}/v3/kv/${method}`, {
      method: 'POST',
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(30_000),
    });
    if (!response.ok) throw new Error(`etcd refused ${method}: ${await response.text()}`);
    return ((await response.json()) as { header: { revision: string } }).header.revision;
  }
}

function expectOutput(child: Child, pattern: RegExp): void {
  if (!pattern.test(child.output)) throw new Error(`it has not logged "${pattern.source}"`);
}
