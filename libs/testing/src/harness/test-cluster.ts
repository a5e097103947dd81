import { randomBytes } from 'node:crypto';
import {
  KubeClient,
  loadClusterAccess,
  Namespaces,
  type ObjectKey,
  type Pod,
  ServiceAccounts,
} from '@tutti/kube';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { ExtraApiServer } from '../control-plane/extra-api-server.ts';
import { eventually, messageOf } from '../eventually.ts';
import { SimulatedNodes } from '../nodes/simulated-nodes.ts';
import { Balancer } from '../proxy/balancer.ts';
import { FaultProxy } from '../proxy/fault-proxy.ts';
import { SimulatedAgents } from '../workloads/agents.ts';
import { Audit, describeRequest } from './audit.ts';
import {
  AGENT_USER,
  type AgentChoices,
  agentFlags,
  type ControllerName,
  type FeatureChoices,
  featureFlags,
  MANAGER_USER,
  RELEASE,
  RELEASE_NAMESPACE,
} from './chart.ts';
import { Manager, type ManagerOptions } from './manager.ts';
import { credentialIdIn, serviceAccountToken } from './tokens.ts';

export interface ClusterSettings {
  controllers: readonly ControllerName[];
  features: FeatureChoices;
  agent?: AgentChoices;
  hasChart: boolean;
  allowForbidden: boolean;
}

export interface EtcdSnapshot {
  /**
   * Puts the cluster back to the snapshot, resource versions included, running `whileDown` before the API server
   * starts again. Managers, nodes and what runs on them live through it. It can be called more than once.
   */
  restore(whileDown?: () => unknown): Promise<void>;
}

const MANAGER_ACCOUNT = { namespace: RELEASE_NAMESPACE, name: RELEASE };

/** A running control plane with simulated nodes. `startTestCluster` makes one. */
export class TestCluster {
  /** An administrator's client. */
  readonly client: KubeClient;
  readonly nodes: SimulatedNodes;
  /** They run in the agent pods that a manager makes, given the `agent` option. */
  readonly agents: SimulatedAgents;
  readonly audit: Audit;
  private readonly nodesClient: KubeClient;
  private readonly managers: Manager[] = [];
  private readonly cleanups: (() => unknown)[] = [];
  /** Between these marks of the audit log the API server was starting, and refused everybody. */
  private readonly boots: { from: number; to: number }[] = [];
  private stopping: Promise<void> | undefined;

  constructor(
    /** The processes, their folder and their binaries. */
    readonly plane: ControlPlane,
    private readonly settings: ClusterSettings,
  ) {
    this.client = KubeClient.connect(loadClusterAccess(plane.kubeconfig)).scoped({ fieldManager: 'test' });
    this.nodesClient = KubeClient.connect(loadClusterAccess(plane.writeKubeconfig(plane.access('nodes'))));
    this.nodes = new SimulatedNodes(this.nodesClient);
    this.agents = new SimulatedAgents(this.nodes, (pod) => this.clientOfPod(pod));
    this.nodes.addWorkload(this.agents);
    this.audit = new Audit(plane);
  }

  /** The path of an administrator's kubeconfig. */
  get kubeconfig(): string {
    return this.plane.kubeconfig;
  }

  /** Runs the real kubectl as an administrator, in the cluster's folder. Returns stdout, or throws. */
  kubectl(args: readonly string[], stdin?: string): Promise<string> {
    return this.plane.kubectl(args, stdin);
  }

  /** The same for the real Helm. */
  helm(args: readonly string[], stdin?: string): Promise<string> {
    return this.plane.helm(args, stdin);
  }

  /** Returns the name once pods can be created there. */
  async createNamespace(name = `test-${randomBytes(4).toString('hex')}`): Promise<string> {
    await this.client.create(Namespaces, { metadata: { name } });
    await eventually(() => this.client.get(ServiceAccounts, { namespace: name, name: 'default' }));
    return name;
  }

  /** The path of a kubeconfig with a new token of a service account: by default, the chart's. */
  async serviceAccountKubeconfig(account: ObjectKey = MANAGER_ACCOUNT): Promise<string> {
    return this.plane.writeKubeconfig({ token: await serviceAccountToken(this.client, account) });
  }

  /** A client with the token that the pod would have. Close it after use. */
  async clientOfPod(pod: Pod): Promise<KubeClient> {
    const account = { namespace: pod.metadata.namespace, name: pod.spec.serviceAccountName ?? 'default' };
    const token = await serviceAccountToken(this.nodesClient, account, pod);
    return KubeClient.connect({ ...loadClusterAccess(this.kubeconfig), user: { name: account.name, token } });
  }

  /** Runs the bundle (`TUTTI_BUNDLE`, or dist/tutti.mjs) under the chart's service account. */
  async startManager(options: ManagerOptions = {}): Promise<Manager> {
    const kubeconfig = options.kubeconfig ?? (await this.serviceAccountKubeconfig());
    const args = [
      `--controllers=${this.settings.controllers.join(',')}`,
      ...featureFlags(this.settings.features),
      ...agentFlags(this.settings.agent),
      `--manager-namespace=${RELEASE_NAMESPACE}`,
      ...(options.args ?? []),
    ];
    const manager = new Manager(this.plane, { ...options, kubeconfig, args }, credentialIdIn(kubeconfig));
    this.managers.push(manager);
    if (options.waitUntilReady ?? true) await manager.waitUntilReady();
    return manager;
  }

  /** A proxy whose `kubeconfig` acts as a service account, by default the chart's, or with no chart as an administrator. */
  async startProxy(account?: ObjectKey): Promise<FaultProxy> {
    const proxy = await FaultProxy.start(this.plane, await this.tokenOf(account));
    this.onStop(() => proxy.stop());
    return proxy;
  }

  /** A TCP balancer in front of these API servers, with a `kubeconfig` like a proxy's. */
  async startBalancer(servers: readonly string[] = [this.plane.server]): Promise<Balancer> {
    const balancer = await Balancer.start(this.plane, await this.tokenOf(), servers);
    this.onStop(() => balancer.stop());
    return balancer;
  }

  /** Starts one more kube-apiserver on the same etcd. */
  async addApiServer(): Promise<ExtraApiServer> {
    const server = await ExtraApiServer.start(this.plane);
    this.onStop(() => server.stop());
    return server;
  }

  /** Kills the API server and starts it again on the same port, running `whileDown` in between. */
  restartApiServer(whileDown?: () => unknown): Promise<void> {
    return this.rebooting(() => this.plane.restartApiServer(whileDown));
  }

  /** Restarts the API server so that every earlier resourceVersion and continue token answers 410. */
  expireResourceVersions(): Promise<void> {
    return this.rebooting(() => this.plane.expireResourceVersions());
  }

  /** Takes a real snapshot of etcd. */
  async snapshotEtcd(): Promise<EtcdSnapshot> {
    const path = await this.plane.saveEtcd();
    return {
      restore: async (whileDown) => {
        await this.rebooting(() => this.plane.restoreEtcd(path, whileDown));
        await this.nodes.reportAgain();
      },
    };
  }

  /** Has `stop` run `cleanup` while the API server is still up. */
  onStop(cleanup: () => unknown): void {
    this.cleanups.unshift(cleanup);
  }

  /**
   * Ends the cluster's processes and removes its state. It then throws if RBAC refused a manager anything (unless
   * `allowForbidden`), a component had died, or a simulated workload had failed.
   */
  stop(): Promise<void> {
    this.stopping ??= this.shutDown();
    return this.stopping;
  }

  private async tokenOf(account: ObjectKey = MANAGER_ACCOUNT): Promise<string> {
    return this.settings.hasChart ? serviceAccountToken(this.client, account) : this.plane.access().token;
  }

  private async rebooting(restart: () => Promise<void>): Promise<void> {
    const from = await this.audit.mark();
    await restart();
    this.boots.push({ from, to: await this.audit.mark() });
  }

  private async shutDown(): Promise<void> {
    const problems = await this.plane.failures().catch((error: unknown) => [messageOf(error)]);
    const steps = [
      () => Promise.all(this.managers.map((manager) => manager.kill())),
      ...this.cleanups,
      () => this.nodes.stop(),
      () => this.checkPermissions(),
      () => this.client.close(),
      () => this.nodesClient.close(),
      () => this.plane.close(),
    ];
    for (const step of steps) {
      try {
        await step();
      } catch (error) {
        problems.push(messageOf(error));
      }
    }
    problems.push(...this.nodes.problems);
    if (problems.length > 0) throw new Error(problems.join('\n'));
  }

  private async checkPermissions(): Promise<void> {
    if (this.settings.allowForbidden || !this.settings.hasChart) return;
    for (const [who, user] of Object.entries({ manager: MANAGER_USER, agent: AGENT_USER })) {
      const requests = (await this.audit.forbidden({ user })).filter(
        ({ position }) => !this.boots.some(({ from, to }) => from < position && position < to),
      );
      const refused = new Set(requests.map(describeRequest));
      if (refused.size > 0) {
        throw new Error(`The chart lacks permissions that the ${who} needs:\n${[...refused].join('\n')}`);
      }
    }
  }
}
