import { randomUUID } from 'node:crypto';
import { mkdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Child } from '../process/child.ts';
import type { Sandbox } from '../process/sandbox.ts';
import type { Binaries } from '../tools/binaries.ts';
import { ensureEtcdTool } from '../tools/etcd-tools.ts';
import { accessTo, type ApiServer } from './api-server.ts';
import { Etcd } from './etcd.ts';
import { controllerManagerFlags, ETCD_URL, etcdMemberFlags, schedulerFlags } from './flags.ts';
import { getText } from './http.ts';
import { type Access, writeKubeconfig } from './kubeconfig.ts';
import { isolatedEnvironment, type State, type User } from './state.ts';

/** A real API server, with a controller-manager and a scheduler that run in the sandbox. */
export class ControlPlane {
  readonly state: State;
  /** The path of the administrator's kubeconfig. */
  readonly kubeconfig: string;
  /** The audit log's length when the present API server started. Requests before it are over. */
  auditLogStart = 0;
  private readonly env: NodeJS.ProcessEnv;
  private readonly etcd: Etcd;
  private readonly components: Child[] = [];
  /** What `startControllers` was given, once it has been called. */
  private moreControllers: readonly string[] | undefined;
  private kubeconfigCount = 0;

  constructor(
    readonly sandbox: Sandbox,
    readonly binaries: Binaries,
    private readonly apiServer: ApiServer,
    /** For the controller-manager and the scheduler. */
    private readonly moreFlags: readonly string[] = [],
  ) {
    // The home folder holds kubectl's and Helm's caches, so it is not shared as the API server may be.
    this.state = { ...apiServer.address.state, home: join(sandbox.folder, 'home') };
    mkdirSync(this.state.home, { recursive: true });
    this.kubeconfig = writeKubeconfig(join(sandbox.folder, 'kubeconfig'), this.access());
    this.env = isolatedEnvironment(this.state, this.kubeconfig);
    this.etcd = new Etcd(this.state);
  }

  get server(): string {
    return this.apiServer.address.url;
  }

  access(user: User = 'admin'): Access {
    return accessTo(this.apiServer.address, user);
  }

  /** Writes a kubeconfig that differs from the administrator's as given, and returns its path. */
  writeKubeconfig(access: Partial<Access>): string {
    const path = join(this.sandbox.folder, `kubeconfig-${++this.kubeconfigCount}`);
    return writeKubeconfig(path, { ...this.access(), ...access });
  }

  /**
   * Starts the controller-manager and the scheduler. Install CRDs first: the garbage collector and the
   * quota controller look for new kinds at their start, and then only every 30 s.
   */
  async startControllers(more: readonly string[] = []): Promise<void> {
    this.moreControllers = more;
    const controllerManager = this.launch('kube-controller-manager', [
      ...controllerManagerFlags(this.writeKubeconfig(this.access('controllerManager')), more),
      ...this.moreFlags,
    ]);
    const scheduler = this.launch('kube-scheduler', [
      ...schedulerFlags(this.writeKubeconfig(this.access('scheduler'))),
      ...this.moreFlags,
    ]);
    await Promise.all([
      controllerManager.waitUntil(() =>
        getText(this.access(), '/api/v1/namespaces/default/serviceaccounts/default'),
      ),
      scheduler.waitForOutput(/Starting Kubernetes Scheduler/),
    ]);
  }

  /** Kills the API server and starts it again on the same port, running `whileDown` in between. */
  async restartApiServer(whileDown?: () => unknown): Promise<void> {
    await this.apiServer.kill();
    this.auditLogStart = statSync(this.state.auditLog).size;
    try {
      await whileDown?.();
    } finally {
      await this.apiServer.revive();
    }
  }

  /**
   * Makes every resourceVersion and continue token given out so far answer 410. The watch cache forgets
   * its history only in a restart, and etcd only in a compaction, so this does both.
   */
  async expireResourceVersions(): Promise<void> {
    await this.restartApiServer(() => this.etcd.compact());
  }

  /** Has etcdctl save a snapshot, and returns its path. */
  async saveEtcd(): Promise<string> {
    const path = join(this.sandbox.folder, `etcd-${randomUUID()}.db`);
    const args = [`--endpoints=${ETCD_URL}`, 'snapshot', 'save', path];
    await this.sandbox.run(await ensureEtcdTool('etcdctl'), args, { env: this.env, cwd: this.state.folder });
    return path;
  }

  /**
   * Stops the whole control plane, replaces etcd's data with a snapshot, and starts it again on the same address.
   * The revision is not bumped, so resource versions go backwards and are then given out a second time.
   */
  async restoreEtcd(snapshot: string, whileDown?: () => unknown): Promise<void> {
    const etcdutl = await ensureEtcdTool('etcdutl');
    await Promise.all(this.components.splice(0).map((component) => component.kill()));
    await this.restartApiServer(async () => {
      await this.apiServer.killEtcd();
      rmSync(this.state.etcdData, { recursive: true });
      const args = ['snapshot', 'restore', snapshot, ...etcdMemberFlags(this.state)];
      await this.sandbox.run(etcdutl, args, { env: this.env });
      await this.apiServer.reviveEtcd();
      await whileDown?.();
    });
    if (this.moreControllers) await this.startControllers(this.moreControllers);
  }

  /** Deletes what etcd holds under a prefix such as `/registry/pods/`, past every finalizer. */
  erase(prefix: `/registry/${string}/`): Promise<void> {
    return this.etcd.erase(prefix);
  }

  /** Stores an object in JSON or protobuf under a key such as `/registry/pods/default/web`, past all validation. */
  store(key: `/registry/${string}`, object: Buffer): Promise<void> {
    return this.etcd.put(key, object);
  }

  /** What became of each component that is no longer running. */
  async failures(): Promise<string[]> {
    const own = this.components.flatMap((component) => component.endReason ?? []);
    return [...(await this.apiServer.failures()), ...own];
  }

  /** Ends the sandbox's programs, and only then gives up the API server. */
  async close(): Promise<void> {
    await this.sandbox.close();
    await this.apiServer.release();
  }

  kubectl(args: readonly string[], stdin?: string): Promise<string> {
    return this.sandbox.run(this.binaries.kubectl, args, { env: this.env, stdin });
  }

  helm(args: readonly string[], stdin?: string): Promise<string> {
    return this.sandbox.run(this.binaries.helm, args, { env: this.env, stdin });
  }

  private launch(name: keyof Binaries, flags: readonly string[]): Child {
    const component = this.sandbox.spawn(this.binaries[name], flags, { env: this.env });
    this.components.push(component);
    return component;
  }
}
