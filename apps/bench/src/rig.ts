import { once } from 'node:events';
import { type KubeClient, loadClusterAccess, Namespaces, ServiceAccounts, Services } from '@tutti/kube';
import {
  type Child,
  describeEnvironment,
  ensureDaskKubernetes,
  ensureImageNode,
  eventually,
  isolatedEnvironment,
  type Manager,
  type Release,
  RELEASE_NAMESPACE,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { Vigil } from './vigil.ts';

const NAMESPACE_PREFIX = 'bench-';

const STORED_UNDER = [
  'pods',
  'events',
  'replicasets',
  'deployments',
  'minions',
  'poddisruptionbudgets',
  'networkpolicies',
  'ds.apache.dolphinscheduler.dev',
  'kubernetes.dask.org',
  'scheduling.x-k8s.io',
  'operator.kubeadm.x-k8s.io',
  'kueue.x-k8s.io',
];

/** A program under measurement. */
export interface Running {
  pid: number | undefined;
  stop(): Promise<unknown>;
}

export interface Tutti extends Running {
  manager: Manager;
  /** From the start of the process until /readyz answered. */
  readyMs: number;
}

interface TuttiOptions {
  server?: string;
  /** Runs in place of this checkout. It may need other permissions, so it is an administrator. Its renewals are not judged. */
  release?: Release;
}

/** One control plane, on which nothing runs but what a scenario starts. */
export class Rig {
  readonly client: KubeClient;
  readonly vigil: Vigil;
  private readonly running = new Set<Running>();
  private readonly crashed = new AbortController();
  private namespaces = 0;

  private constructor(
    readonly cluster: TestCluster,
    /** The image's version of Node, which runs every manager. */
    readonly node: string,
  ) {
    this.client = cluster.client;
    this.vigil = new Vigil(cluster.client);
  }

  static async start(): Promise<Rig> {
    const node = await ensureImageNode();
    const cluster = await startTestCluster({
      nodes: [],
      kubernetesControllers: false,
      // An audit log would slow the API server, and only for some users.
      apiServerFlags: ['--audit-log-path='],
      allowForbidden: true,
    });
    return new Rig(cluster, node);
  }

  /** The versions and the machine. */
  describe(): Promise<string> {
    return describeEnvironment(this.cluster, this.node);
  }

  async createNamespace(infix = ''): Promise<string> {
    const namespace = `${NAMESPACE_PREFIX}${infix}${String(++this.namespaces).padStart(4, '0')}`;
    await this.client.create(Namespaces, { metadata: { name: namespace } });
    await this.client.create(ServiceAccounts, { metadata: { namespace, name: 'default' } });
    return namespace;
  }

  /** Rejects once a program has ended unasked, so that nobody goes on waiting for its work. */
  async crash(): Promise<never> {
    const { signal } = this.crashed;
    if (!signal.aborted) await once(signal, 'abort');
    throw signal.reason as Error;
  }

  async stopPrograms(): Promise<void> {
    await Promise.all([...this.running].map((program) => program.stop()));
  }

  /** Stops what was started, and deletes what was made. */
  async reset(): Promise<void> {
    await this.stopPrograms();
    // Erased, a Service would leave its address behind, and the API server's repairs would count as Tutti's writes.
    for (const { metadata } of await this.client.list(Services)) {
      if (metadata.namespace?.startsWith(NAMESPACE_PREFIX)) await this.client.delete(Services, metadata);
    }
    await Promise.all(STORED_UNDER.map((prefix) => this.cluster.plane.erase(`/registry/${prefix}/`)));
  }

  async kubeconfigOfTutti(server: string): Promise<string> {
    const { token } = loadClusterAccess(await this.cluster.serviceAccountKubeconfig()).user;
    return this.cluster.plane.writeKubeconfig({ server, token });
  }

  /** The bundle with all four controllers, its default flags, and the chart's leader election and permissions. */
  async startTutti({ server = this.cluster.plane.server, release }: TuttiOptions = {}): Promise<Tutti> {
    const kubeconfig = release
      ? this.cluster.plane.writeKubeconfig({ server })
      : await this.kubeconfigOfTutti(server);
    const args = ['--log-level=info', '--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`];
    const start = performance.now();
    const options = {
      kubeconfig,
      args,
      bundle: release?.bundle,
      dockerfile: release?.dockerfile,
      node: this.node,
      waitUntilReady: false,
    };
    const manager = await this.cluster.startManager(options);
    await untilReady(manager);
    const readyMs = performance.now() - start;
    const stopProbing = release ? undefined : await this.vigil.probe(manager);
    const running = this.track(manager.pid, manager.ended, async () => {
      stopProbing?.();
      const code = await manager.stop();
      if (code !== 0) throw new Error(`The manager ended with ${String(code)}:\n${manager.output}`);
    });
    return { ...running, manager, readyMs };
  }

  /** kube-controller-manager with only these controllers, unthrottled, and with as many workers as Tutti. */
  async startKubernetes(controllers: string[], server = this.cluster.plane.server): Promise<Running> {
    const { plane } = this.cluster;
    const kubeconfig = plane.writeKubeconfig({ server });
    const child = this.spawn(plane.binaries['kube-controller-manager'], kubeconfig, [
      `--kubeconfig=${kubeconfig}`,
      `--controllers=${controllers.map((name) => `${name}-controller`).join(',')}`,
      // As under kubeadm, so that the API server checks its requests as it does Tutti's.
      '--use-service-account-credentials',
      ...['--leader-elect=false', '--secure-port=0', '--kube-api-qps=100000', '--kube-api-burst=100000'],
      ...['--concurrent-replicaset-syncs=16', '--concurrent-deployment-syncs=16'],
    ]);
    return this.onceLogged(child, /Caches are synced.*ReplicaSet/);
  }

  /** Unthrottled, unless asked for the 50 requests a second that it makes by default. */
  async startScheduler({ atDefaultRate = false } = {}): Promise<Running> {
    const { plane } = this.cluster;
    const child = this.spawn(plane.binaries['kube-scheduler'], plane.kubeconfig, [
      ...[`--kubeconfig=${plane.kubeconfig}`, '--leader-elect=false', '--secure-port=0'],
      ...(atDefaultRate ? [] : ['--kube-api-qps=100000', '--kube-api-burst=100000']),
    ]);
    return this.onceLogged(child, /Starting Kubernetes Scheduler/);
  }

  async startDaskOperator(): Promise<Running> {
    const { python } = await ensureDaskKubernetes();
    const child = this.spawn(python, this.cluster.kubeconfig, [
      ...['-m', 'kopf', 'run', '--module=dask_kubernetes.operator.controller', '--all-namespaces'],
    ]);
    return this.onceLogged(child, /Initial authentication has finished/);
  }

  async stop(): Promise<void> {
    this.vigil.stop();
    await this.cluster.stop();
  }

  spawn(program: string, kubeconfig: string, args: readonly string[]): Child {
    const { plane } = this.cluster;
    // Peers run with Go's default garbage collection.
    const { GOGC, ...env } = isolatedEnvironment(plane.state, kubeconfig);
    return plane.sandbox.spawn(program, args, { env });
  }

  private async onceLogged(child: Child, line: RegExp): Promise<Running> {
    await child.waitUntil(() => {
      if (!line.test(child.output)) throw new Error(`it has not logged "${line.source}"`);
    });
    return this.track(child.process.pid, child.ended, () => child.kill());
  }

  /** Has `reset` stop the program. */
  track(pid: number | undefined, ended: AbortSignal, stop: () => Promise<unknown>): Running {
    const program: Running = { pid, stop: async () => this.running.delete(program) && stop() };
    this.running.add(program);
    ended.addEventListener('abort', () => {
      if (this.running.has(program)) this.crashed.abort(ended.reason);
    });
    return program;
  }
}

/** More patient than a test, because the manager may have gigabytes to read first. */
async function untilReady(manager: Manager): Promise<void> {
  const readyz = `${await manager.url('health')}/readyz`;
  await eventually(
    async () => {
      const response = await fetch(readyz);
      const checks = await response.text();
      if (!response.ok) throw new Error(checks);
    },
    { timeout: 600_000, signal: manager.ended },
  );
}
