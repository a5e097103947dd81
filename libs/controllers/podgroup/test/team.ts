import {
  Deployments,
  type Job,
  Jobs,
  type ObjectKey,
  Pods,
  type PodSpec,
  type PodTemplateSpec,
  type ResourceQuota,
  ResourceQuotas,
  StatefulSets,
} from '@tutti/kube';
import { eventually, type TestCluster } from '@tutti/testing';
import { CURRENT, type PodGroupApi } from '../src/apis.ts';
import { SUSPENDED_FOR } from '../src/job-suspension.ts';
import { YIELDS_TO } from '../src/quorum/job-yield.ts';
import { Arena, GPU, ONE_GPU } from './arena.ts';

export const GPUS = `requests.${GPU}`;

interface Options {
  /** By default, the workload's name. */
  group?: string;
  api?: PodGroupApi;
  pod?: Partial<PodSpec>;
  /** More of the workload's spec. */
  spec?: object;
  labels?: Record<string, string>;
  podLabels?: Record<string, string>;
}

export type WorkloadKind = 'job' | 'deployment' | 'statefulSet';

const KINDS = { job: Jobs, deployment: Deployments, statefulSet: StatefulSets };

/** An arena whose gangs are made by the real controllers, under the real quota admission. */
export class Team {
  private constructor(
    private readonly cluster: TestCluster,
    readonly arena: Arena,
  ) {}

  static async create(cluster: TestCluster, gpus = 8): Promise<Team> {
    return new Team(cluster, await Arena.withGpus(cluster, gpus));
  }

  key(name: string): ObjectKey {
    return { namespace: this.arena.namespace, name };
  }

  /** Makes or changes the quota `team`, and waits until it is in force. */
  async quota(hard: Record<string, string>, scopes: ResourceQuota['spec'] = {}): Promise<void> {
    const { client } = this.cluster;
    await client.apply(ResourceQuotas, { metadata: this.key('team'), spec: { ...scopes, hard } });
    await eventually(async () => {
      const { status } = await client.get(ResourceQuotas, this.key('team'));
      expect(status?.hard).toEqual(hard);
      expect(Object.keys(status?.used ?? {})).toHaveLength(Object.keys(hard).length);
    });
  }

  template(
    name: string,
    { group = name, api = CURRENT, pod = ONE_GPU, podLabels }: Options = {},
  ): PodTemplateSpec {
    const { metadata, spec } = this.arena.draft(group, pod, api);
    return { metadata: { labels: { ...metadata.labels, ...podLabels, workload: name } }, spec };
  }

  /** Any pod that a Job counts as failed fails the Job. */
  async job(name: string, size: number, options: Options = {}): Promise<void> {
    const template = this.template(name, options);
    await this.cluster.client.create(Jobs, {
      metadata: { ...this.key(name), labels: options.labels },
      spec: {
        parallelism: size,
        completions: size,
        backoffLimit: 0,
        template: { ...template, spec: { ...template.spec!, restartPolicy: 'Never' } },
        ...options.spec,
      },
    });
  }

  async deployment(name: string, replicas: number, options: Options = {}): Promise<void> {
    await this.cluster.client.create(Deployments, {
      metadata: this.key(name),
      spec: { ...this.replicated(name, replicas, options), ...options.spec },
    });
  }

  async statefulSet(name: string, replicas: number, options: Options = {}): Promise<void> {
    await this.cluster.client.create(StatefulSets, {
      metadata: this.key(name),
      spec: { ...this.replicated(name, replicas, options), podManagementPolicy: 'Parallel', ...options.spec },
    });
  }

  async change(kind: WorkloadKind, name: string, spec: object): Promise<void> {
    await this.cluster.client.patch<never>(KINDS[kind] as never, this.key(name), { spec });
  }

  /**
   * Gangs of `size`, in this order, that each get `share` pods before they ask for the rest. Call it while no manager
   * runs, or it may step in before all have asked.
   */
  async split(gangs: Record<string, [WorkloadKind, Options?]>, size: number, share: number): Promise<void> {
    for (const [name, [kind, options = {}]] of Object.entries(gangs)) {
      if (!options.group) await this.arena.group(name, { minMember: size }, undefined, options.api);
      const spec = { ...(kind === 'job' && { completions: size }), ...options.spec };
      await this[kind](name, share, { ...options, spec });
      await this.has(name, { gated: share, bound: 0 });
    }
    for (const [name, [kind]] of Object.entries(gangs))
      await this.change(kind, name, kind === 'job' ? { parallelism: size } : { replicas: size });
  }

  /** Waits until the workload has just these pods, besides those that have succeeded. */
  async has(name: string, census: { gated: number; bound: number }): Promise<void> {
    await eventually(async () => {
      const pods = await this.cluster.client.list(Pods, {
        namespace: this.arena.namespace,
        labelSelector: `workload=${name}`,
        fieldSelector: 'status.phase!=Succeeded',
      });
      const gated = pods.filter(({ spec }) => spec.schedulingGates?.length).length;
      expect({ gated, bound: pods.filter(({ spec }) => spec.nodeName).length }).toEqual(census);
    });
  }

  runs(name: string, size: number): Promise<void> {
    return this.has(name, { gated: 0, bound: size });
  }

  /** Has a Job's pods succeed, or deletes any other workload. */
  async end(kind: WorkloadKind, name: string): Promise<void> {
    const { client, nodes } = this.cluster;
    if (kind !== 'job') await client.delete(KINDS[kind], this.key(name));
    else
      for (const { metadata } of await client.list(Pods, {
        ...this.key(name),
        labelSelector: `workload=${name}`,
      }))
        await nodes.succeed(metadata);
  }

  readJob(name: string): Promise<Job> {
    return this.cluster.client.get(Jobs, this.key(name));
  }

  /** Waits until the Job is as its user left it, and has counted no failure. */
  async isUnharmed(name: string): Promise<void> {
    await eventually(async () => {
      const { metadata, spec, status } = await this.readJob(name);
      expect([spec?.suspend, status?.failed ?? 0]).toEqual([false, 0]);
      expect([metadata.annotations?.[SUSPENDED_FOR], metadata.annotations?.[YIELDS_TO]]).toEqual([
        undefined,
        undefined,
      ]);
    });
  }

  private replicated(
    name: string,
    replicas: number,
    options: Options,
  ): { replicas: number; selector: object; template: PodTemplateSpec } {
    return {
      replicas,
      selector: { matchLabels: { workload: name } },
      template: this.template(name, options),
    };
  }
}
