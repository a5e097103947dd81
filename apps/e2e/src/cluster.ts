import { randomBytes } from 'node:crypto';
import {
  KubeClient,
  type Labels,
  Leases,
  loadClusterAccess,
  Namespaces,
  type Pod,
  Pods,
  ServiceAccounts,
} from '@tutti/kube';
import {
  Audit,
  chartArguments,
  type Child,
  type ControllerName,
  deleteNamespace,
  describeRequest,
  eventually,
  findCondition,
  imageValues,
  isolatedEnvironment,
  RELEASE,
  RELEASE_NAMESPACE,
  Sandbox,
} from '@tutti/testing';
import type { Target } from './target.ts';

export interface InstallOptions {
  controllers: readonly ControllerName[];
  /** More chart values by dotted path, such as `{ 'metrics.scrapeAnnotations': true }`. */
  values?: Record<string, unknown>;
  /** The path of another Helm than version 4. */
  helm?: string;
}

/** How long real containers may take to start or stop, on a busy machine. */
export const SLOW = { timeout: 180_000 };

const SUITE_LABEL = 'tutti.operator/e2e-suite';

/** One suite's use of the shared cluster. It removes the namespaces and the release that it made. */
export class SuiteCluster {
  /** An administrator's client. */
  readonly client: KubeClient;
  /** A folder, and programs that end with the suite. On the built-in cluster they run in its network. */
  readonly sandbox = new Sandbox();
  /** The audit log's mark from just before this suite's first install. */
  installedAt = 0;
  private readonly auditLog: Audit | undefined;
  private readonly id = randomBytes(4).toString('hex');
  private readonly namespaces: string[] = [];
  private ownsRelease = false;

  constructor(readonly target: Target) {
    this.client = KubeClient.connect(loadClusterAccess(target.kubeconfig));
    const { builtIn } = target;
    this.auditLog = builtIn && new Audit({ state: builtIn, auditLogStart: 0, access: () => builtIn.access });
  }

  /** The path of an administrator's kubeconfig. */
  get kubeconfig(): string {
    return this.target.kubeconfig;
  }

  /** The API server's record of all suites so far. Use it in a `builtInTest`. */
  get audit(): Audit {
    if (!this.auditLog) throw new Error('Only the built-in cluster has an audit log');
    return this.auditLog;
  }

  /** Runs kubectl as an administrator. Returns stdout, or throws. */
  kubectl(args: readonly string[], stdin?: string): Promise<string> {
    return this.run(this.target.binaries.kubectl, args, stdin);
  }

  helm(args: readonly string[], binary = this.target.binaries.helm): Promise<string> {
    return this.run(binary, args);
  }

  /** Starts a program that knows no kubeconfig but the administrator's. It ends with the suite. */
  spawn(program: string, args: readonly string[]): Child {
    return this.sandbox.spawn(program, args, { env: this.environment() });
  }

  /** Returns the name once pods can be created there. */
  async createNamespace(): Promise<string> {
    const name = `e2e-${this.id}-${this.namespaces.length + 1}`;
    this.namespaces.push(name);
    await this.addNamespace(name);
    return name;
  }

  /** Installs or upgrades the release in a `restricted` namespace. Returns once only its Ready pods are left. */
  async installChart({ controllers, values, helm }: InstallOptions): Promise<void> {
    if (!this.ownsRelease) await this.claimReleaseNamespace();
    const args = chartArguments(controllers, { ...imageValues(this.target.managerImage), ...values });
    await this.helm(args, helm);
    await this.kubectl([
      'rollout',
      'status',
      `deployment/${RELEASE}`,
      '-n',
      RELEASE_NAMESPACE,
      '--timeout=180s',
    ]);
    await eventually(async () => {
      const late = (await this.managerPods()).find((pod) => !isReady(pod));
      if (late) throw new Error(`${late.metadata.name} is still starting or stopping`);
    }, SLOW);
  }

  /** Hands CRDs that exist to the release, as docs/migrate.md says. */
  async applyCrds(controllers: readonly ControllerName[]): Promise<void> {
    const [, , ...releaseAndValues] = chartArguments(controllers, {});
    const crds = await this.helm(['template', ...releaseAndValues, '--show-only=templates/crds.yaml']);
    await this.kubectl(
      ['apply', '--server-side', '--force-conflicts', '--field-manager=helm', '--filename=-'],
      crds,
    );
  }

  /** Returns once no manager runs. */
  async uninstallChart(): Promise<void> {
    await this.helm(['uninstall', RELEASE, '--namespace', RELEASE_NAMESPACE, '--ignore-not-found']);
    await eventually(async () => {
      if ((await this.managerPods()).length > 0) throw new Error("The manager's pods still exist");
    }, SLOW);
  }

  async managerPods(): Promise<Pod[]> {
    const labelSelector = `app.kubernetes.io/name=tutti,app.kubernetes.io/instance=${RELEASE}`;
    const pods = await this.client.list(Pods, { namespace: RELEASE_NAMESPACE, labelSelector });
    return pods.filter(({ metadata }) => metadata.ownerReferences?.[0]?.kind === 'ReplicaSet');
  }

  /** Waits until a Ready pod holds the lease, and returns it. */
  leader(): Promise<Pod> {
    return eventually(async () => {
      const lease = await this.client.get(Leases, { namespace: RELEASE_NAMESPACE, name: RELEASE });
      const holder = lease.spec?.holderIdentity ?? '';
      const pod = (await this.managerPods()).find(
        (each) => isReady(each) && holder.startsWith(each.metadata.name),
      );
      if (!pod) throw new Error(`The lease's holder, "${holder}", is no Ready pod`);
      return pod;
    }, SLOW);
  }

  /** What RBAC has refused the manager since this suite installed it, or since a mark of `audit`. */
  async forbidden(since = this.installedAt): Promise<string[]> {
    return (await this.audit.forbidden({ since })).map(describeRequest);
  }

  async close(): Promise<void> {
    try {
      // The workloads go first, while a manager is there to release their finalizers.
      await this.deleteNamespaces(this.namespaces);
      if (this.ownsRelease) {
        await this.uninstallChart();
        await this.deleteNamespaces([RELEASE_NAMESPACE]);
      }
    } finally {
      this.client.close();
      await this.sandbox.close();
    }
  }

  private async claimReleaseNamespace(): Promise<void> {
    if (await this.client.find(Namespaces, { name: RELEASE_NAMESPACE })) {
      throw new Error(
        `The namespace ${RELEASE_NAMESPACE} exists, and this suite did not make it. Use a cluster without it.`,
      );
    }
    await this.addNamespace(RELEASE_NAMESPACE, { 'pod-security.kubernetes.io/enforce': 'restricted' });
    this.ownsRelease = true;
    this.installedAt = (await this.auditLog?.mark()) ?? 0;
  }

  private async addNamespace(name: string, labels: Labels = {}): Promise<void> {
    await this.client.create(Namespaces, {
      metadata: { name, labels: { ...labels, [SUITE_LABEL]: this.id } },
    });
    await eventually(() => this.client.get(ServiceAccounts, { namespace: name, name: 'default' }));
  }

  private async deleteNamespaces(names: readonly string[]): Promise<void> {
    await Promise.all(names.map((name) => deleteNamespace(this.client, name, SLOW)));
  }

  private run(program: string, args: readonly string[], stdin?: string): Promise<string> {
    return this.sandbox.run(program, args, { env: this.environment(), stdin });
  }

  private environment(): NodeJS.ProcessEnv {
    return isolatedEnvironment({ home: this.sandbox.folder }, this.kubeconfig);
  }
}

export function isReady(pod: Pod): boolean {
  return !pod.metadata.deletionTimestamp && findCondition(pod, 'Ready')?.status === 'True';
}
