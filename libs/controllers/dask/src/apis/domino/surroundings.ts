import {
  type ConfigMap,
  ConfigMaps,
  type HorizontalPodAutoscaler,
  HorizontalPodAutoscalers,
  type KubeObject,
  NetworkPolicies,
  type NetworkPolicy,
  type Pod,
  Pods,
  type PodSpec,
  type Service,
  type ServiceAccount,
  ServiceAccounts,
  Services,
  type StatefulSet,
  StatefulSets,
} from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  OPTIONS,
  Problem,
  type ReconcileContext,
  type RuntimeOptions,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { autoscalerOf } from './autoscaler.ts';
import { type Child, ChildKeeper } from './child-keeper.ts';
import type { DominoCluster, DominoSpec } from './kind.ts';
import { childName } from './naming.ts';
import { networkPolicies } from './network-policies.ts';
import { proxyService, workerService } from './services.ts';
import { KEYTAB_FILE } from './templates.ts';

export interface Surrounded {
  /** Why the pods' account or keytab is not the cluster's own. */
  lacking?: Problem;
  /** The first write that was refused. */
  failure?: Problem;
}

/** Keeps the children that the engine knows nothing of. One refusal stops none of the others. */
@injectable()
export class Surroundings {
  constructor(
    @inject(ChildKeeper) private readonly keeper: ChildKeeper,
    @inject(OPTIONS) private readonly options: RuntimeOptions,
    @inject(cacheOf(ServiceAccounts)) private readonly accounts: Cache<ServiceAccount>,
    @inject(cacheOf(ConfigMaps)) private readonly configMaps: Cache<ConfigMap>,
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(cacheOf(NetworkPolicies)) private readonly policies: Cache<NetworkPolicy>,
    @inject(cacheOf(HorizontalPodAutoscalers)) private readonly autoscalers: Cache<HorizontalPodAutoscaler>,
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
  ) {}

  async ensure(context: ReconcileContext, cluster: DominoCluster, spec: DominoSpec): Promise<Surrounded> {
    const { name } = cluster.metadata;
    const problems: (Problem | undefined)[] = [];
    const keep = async <T extends KubeObject>(child: Child<T>): Promise<unknown> =>
      problems.push(await this.keeper.keep(context, cluster, spec, child));

    const account = await this.ensureAccount(context, cluster, spec);
    const keytab = await this.ensureKeytab(context, cluster, spec);
    const service = { kind: Services, cache: this.services };
    await keep({ ...service, component: 'worker', body: { spec: workerService(name, spec) } });
    await keep({ ...service, component: 'proxy', body: { spec: proxyService(spec) } });

    const policies = spec.networkPolicy.enabled ? networkPolicies(name, spec, this.options.self) : undefined;
    for (const component of ['scheduler', 'worker', 'proxy'] as const) {
      const body = policies && { spec: policies[component] };
      await keep({ kind: NetworkPolicies, cache: this.policies, component, body });
    }
    const body = spec.autoscaling && { spec: autoscalerOf(name, spec.autoscaling) };
    await keep({ kind: HorizontalPodAutoscalers, cache: this.autoscalers, body });
    const lacking =
      (spec.serviceAccount?.name ? undefined : account) ??
      (spec.kerberosKeytab?.contents ? keytab : undefined);
    return { lacking, failure: [account, keytab, ...problems].find(Boolean) };
  }

  private async ensureAccount(
    context: ReconcileContext,
    cluster: DominoCluster,
    spec: DominoSpec,
  ): Promise<Problem | undefined> {
    const child = { kind: ServiceAccounts, cache: this.accounts };
    const { name: users, automountServiceAccountToken = false } = spec.serviceAccount ?? {};
    if (!users)
      return this.keeper.keep(context, cluster, spec, { ...child, body: { automountServiceAccountToken } });
    const ours = childName(cluster.metadata.name);
    if (users === ours || this.podSpecs(cluster).some((pod) => pod.serviceAccountName === ours))
      return undefined;
    return this.keeper.keep(context, cluster, spec, child);
  }

  private async ensureKeytab(
    context: ReconcileContext,
    cluster: DominoCluster,
    spec: DominoSpec,
  ): Promise<Problem | undefined> {
    const child = { kind: ConfigMaps, cache: this.configMaps, confidential: true };
    const contents = spec.kerberosKeytab?.contents;
    if (!contents) {
      const mountsIt = ({ volumes = [] }: PodSpec): boolean =>
        volumes.some(({ configMap }) => configMap?.name === childName(cluster.metadata.name));
      return this.podSpecs(cluster).some(mountsIt)
        ? undefined
        : this.keeper.keep(context, cluster, spec, child);
    }
    // As the API server spells it, or the two would never compare equal.
    const keytab = Buffer.from(contents, 'base64').toString('base64');
    const body = { binaryData: { [KEYTAB_FILE]: keytab } };
    const problem = await this.keeper.keep(context, cluster, spec, { ...child, body });
    // An admission policy may quote what it refuses.
    return problem && new Problem(problem.reason, problem.message.replaceAll(keytab, '[keytab]'));
  }

  /** Of the pods that run or would be made now. What they use stays until a rollout has ended. */
  private podSpecs(cluster: DominoCluster): PodSpec[] {
    return this.sets
      .ownedBy(cluster)
      .flatMap((set) =>
        [set.spec?.template.spec ?? [], this.pods.ownedBy(set).map(({ spec }) => spec)].flat(),
      );
  }
}
