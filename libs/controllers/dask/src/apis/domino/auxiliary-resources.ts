import {
  apiVersionOf,
  type ConfigMap,
  ConfigMaps,
  type Draft,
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
  attempt,
  type Cache,
  cacheOf,
  type ChildPlan,
  Children,
  OPTIONS,
  Problem,
  type ReconcileContext,
  type RuntimeOptions,
  utilizationMetrics,
  type Wanted,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { hasLabels } from '../../engine/pods.ts';
import { type DominoCluster, DominoClusters, type DominoSpec } from './kind.ts';
import { childName, commonLabels, type Component, selectorOf } from './naming.ts';
import { networkPolicies, proxyService, workerService } from './networking.ts';
import { KEYTAB_FILE } from './templates.ts';

export interface AuxiliaryResource<T extends KubeObject> extends Pick<
  ChildPlan<T>,
  'kind' | 'cache' | 'enforce' | 'confidential'
> {
  component?: Component;
  /** Without it the child is deleted, if it is the cluster's. */
  body?: Omit<Draft<T>, 'metadata'>;
}

export interface AuxiliaryProblems {
  /** The first write that was refused. */
  problem?: Problem;
  /** Why no pod can be made: the account or keytab that it would get is not the cluster's own. */
  podProblem?: Problem;
}

/** The children that the engine knows nothing of. One refusal stops none of the others. */
@injectable()
export class AuxiliaryResources {
  constructor(
    @inject(Children) private readonly children: Children,
    @inject(OPTIONS) private readonly options: RuntimeOptions,
    @inject(cacheOf(ServiceAccounts)) private readonly accounts: Cache<ServiceAccount>,
    @inject(cacheOf(ConfigMaps)) private readonly configMaps: Cache<ConfigMap>,
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(cacheOf(NetworkPolicies)) private readonly policies: Cache<NetworkPolicy>,
    @inject(cacheOf(HorizontalPodAutoscalers)) private readonly autoscalers: Cache<HorizontalPodAutoscaler>,
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
  ) {}

  async ensureAll(
    context: ReconcileContext,
    cluster: DominoCluster,
    spec: DominoSpec,
  ): Promise<AuxiliaryProblems> {
    const { name } = cluster.metadata;
    const ensure = async <T extends KubeObject>(
      resource?: AuxiliaryResource<T>,
    ): Promise<Problem | undefined> => resource && this.ensure(context, cluster, spec, resource);

    const account = await ensure(this.accountOf(cluster, spec));
    const configMap = this.keytabOf(cluster, spec);
    const keytab = redacted(await ensure(configMap), configMap?.body?.binaryData?.[KEYTAB_FILE]);
    const problems = [account, keytab];
    const service = { kind: Services, cache: this.services };
    problems.push(
      await ensure({ ...service, component: 'worker', body: { spec: workerService(name, spec) } }),
    );
    problems.push(await ensure({ ...service, component: 'proxy', body: { spec: proxyService(spec) } }));

    const pods = this.sets.ownedBy(cluster).flatMap((set) => this.pods.ownedBy(set));
    const policies = spec.networkPolicy.enabled
      ? networkPolicies(name, spec, this.options.self, pods)
      : undefined;
    for (const component of ['scheduler', 'worker', 'proxy'] as const) {
      const body = policies && { spec: policies[component] };
      problems.push(
        await ensure({ kind: NetworkPolicies, cache: this.policies, component, body, enforce: ['spec'] }),
      );
    }
    const body = spec.autoscaling && { spec: autoscalerOf(name, spec.autoscaling) };
    problems.push(await ensure({ kind: HorizontalPodAutoscalers, cache: this.autoscalers, body }));
    const podProblem =
      (spec.serviceAccount?.name ? undefined : account) ??
      (spec.kerberosKeytab?.contents ? keytab : undefined);
    return { problem: problems.find(Boolean), podProblem };
  }

  ensure<T extends KubeObject>(
    context: ReconcileContext,
    owner: DominoCluster,
    spec: DominoSpec,
    { component, body, ...resource }: AuxiliaryResource<T>,
  ): Promise<Problem | undefined> {
    const child = {
      ...resource,
      owner,
      ownerKind: DominoClusters,
      name: childName(owner.metadata.name, component),
    };
    const title = `${child.kind.kind} ${child.name}`;
    if (!body) return attempt(`delete ${title}`, () => this.children.remove(context, child));
    const labels = selectorOf(owner.metadata.name, component);
    const wanted: Wanted<T> = { ...body, metadata: { labels: { ...commonLabels(spec), ...labels } } };
    return attempt(`write ${title}`, () =>
      this.children.ensure(context, { ...child, adoptable: hasLabels(labels), wanted: () => wanted }),
    );
  }

  /** Undefined while an account that is no longer wanted is still in use. */
  private accountOf(cluster: DominoCluster, spec: DominoSpec): AuxiliaryResource<ServiceAccount> | undefined {
    const resource = {
      kind: ServiceAccounts,
      cache: this.accounts,
      enforce: ['automountServiceAccountToken'],
    };
    const { name: users, automountServiceAccountToken = false } = spec.serviceAccount ?? {};
    if (!users) return { ...resource, body: { automountServiceAccountToken } };
    const ours = childName(cluster.metadata.name);
    const isInUse = users === ours || this.podSpecs(cluster).some((pod) => pod.serviceAccountName === ours);
    return isInUse ? undefined : resource;
  }

  /** Undefined while a keytab that is no longer wanted is still mounted. */
  private keytabOf(cluster: DominoCluster, spec: DominoSpec): AuxiliaryResource<ConfigMap> | undefined {
    const resource = { kind: ConfigMaps, cache: this.configMaps, confidential: /^binaryData\./ };
    const contents = spec.kerberosKeytab?.contents;
    if (contents) {
      // As the API server spells it, or the two would never compare equal.
      const keytab = Buffer.from(contents, 'base64').toString('base64');
      return { ...resource, body: { binaryData: { [KEYTAB_FILE]: keytab } } };
    }
    const mountsIt = ({ volumes = [] }: PodSpec): boolean =>
      volumes.some(({ configMap }) => configMap?.name === childName(cluster.metadata.name));
    return this.podSpecs(cluster).some(mountsIt) ? undefined : resource;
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

/** An admission policy may quote what it refuses. */
function redacted(problem: Problem | undefined, keytab: string | undefined): Problem | undefined {
  return problem && keytab
    ? new Problem(problem.reason, problem.message.replaceAll(keytab, '[keytab]'))
    : problem;
}

/** It scales the DaskCluster and not the StatefulSet, so that workers are retired first. */
function autoscalerOf(
  name: string,
  autoscaling: NonNullable<DominoSpec['autoscaling']>,
): HorizontalPodAutoscaler['spec'] {
  const { minReplicas, maxReplicas, scaleDownStabilizationWindowSeconds: window } = autoscaling;
  const targets = { cpu: autoscaling.averageCPUUtilization, memory: autoscaling.averageMemoryUtilization };
  return {
    scaleTargetRef: { apiVersion: apiVersionOf(DominoClusters), kind: DominoClusters.kind, name },
    minReplicas,
    maxReplicas,
    metrics: utilizationMetrics(targets),
    behavior: window === undefined ? undefined : { scaleDown: { stabilizationWindowSeconds: window } },
  };
}
