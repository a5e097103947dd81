// An object of every kind, as a user would write it.
import { expect } from '@jest/globals';
import { Jobs, type Resource } from '@tutti/kube';
import {
  type CustomKind,
  healthRulesOf,
  type HealthRules,
  readinessOf,
  withAllFeatures,
} from '@tutti/runtime';
import { type AnyObject, eventually, findCondition, type TestCluster } from '@tutti/testing';
import { CONTROLLERS } from '../../src/controllers.ts';

const served = CONTROLLERS.map(withAllFeatures).flatMap((controller) =>
  controller.kinds.map((kind) => ({ kind, rules: healthRulesOf(controller, kind) })),
);

export const KINDS = served.map(({ kind }) => kind);

function kindOf(name: string, group = ''): CustomKind {
  const found = KINDS.find((each) => each.kind === name && each.group.startsWith(group));
  if (!found) throw new Error(`No controller serves ${name}`);
  return found;
}

export function rulesOf(kind: Resource): HealthRules {
  return served.find((each) => each.kind === kind)!.rules;
}

export const Charm = kindOf('Cluster');
export const Domino = kindOf('DaskCluster', 'distributed-compute');
export const Official = kindOf('DaskCluster', 'kubernetes');
export const WorkerGroup = kindOf('DaskWorkerGroup');
export const Autoscaler = kindOf('DaskAutoscaler');
export const DaskJob = kindOf('DaskJob');
export const PodGroup = kindOf('PodGroup', 'scheduling.x-k8s.io');
export const LegacyPodGroup = kindOf('PodGroup', 'scheduling.sigs.k8s.io');
export const DSWorker = kindOf('DSWorker');
export const DSMaster = kindOf('DSMaster');
export const DSApi = kindOf('DSApi');
export const DSAlert = kindOf('DSAlert');
export const Operation = kindOf('Operation');
export const TaskGroup = kindOf('RuntimeTaskGroup');
export const Task = kindOf('RuntimeTask');

export const POD_GROUPS = [PodGroup, LegacyPodGroup];
export const SERVERS = [DSWorker, DSMaster, DSApi, DSAlert];
export const DASK = [Charm, Domino, Official, WorkerGroup, Autoscaler, DaskJob];

export interface Subject {
  kind: CustomKind;
  key: { namespace?: string; name: string };
}

export interface Shape {
  /** Worker pods, or members. */
  size?: number;
  /** Whether the pods start as a gang. */
  gang?: boolean;
  /** What each worker or member asks for. */
  cpu?: string;
}

const nameOf = (kind: CustomKind): string =>
  new Map([
    [Charm, 'charm'],
    [Domino, 'domino'],
    [Official, 'official'],
    [WorkerGroup, 'official-default'],
    [LegacyPodGroup, 'legacy'],
  ]).get(kind) ?? kind.kind.toLowerCase();

export function podOf(name: string, cpu = '1m'): object {
  return { containers: [{ name, image: 'dask:1', resources: { requests: { cpu } } }] };
}

function specOf(kind: CustomKind, { size: replicas = 2, gang: startAsGang, cpu = '1m' }: Shape): object {
  const [scheduler, worker] = [podOf('scheduler'), podOf('worker', cpu)];
  const official = {
    startAsGang,
    scheduler: { spec: scheduler, service: {} },
    worker: { replicas, spec: worker },
  };
  const resources = (amount: string): object => ({ requests: { cpu: amount, memory: '1Mi' } });
  switch (kind) {
    case Charm:
      return {
        startAsGang,
        scheduler: { template: { spec: scheduler } },
        workers: { replicas, template: { spec: worker } },
      };
    case Domino:
      return {
        startAsGang,
        image: { repository: 'dask', tag: '1' },
        scheduler: { resources: resources('1m') },
        worker: { replicas, resources: resources(cpu) },
      };
    case Official:
      return official;
    case Autoscaler:
      return { cluster: nameOf(Official), minimum: replicas, maximum: Math.max(replicas, 1) };
    case DaskJob:
      return { job: { spec: podOf('job') }, cluster: { spec: official } };
    case PodGroup:
    case LegacyPodGroup:
      return { minMember: Math.max(replicas, 1) };
    default:
      return {
        replicas,
        datasource: { drive_name: 'driver', url: 'jdbc:test', username: 'user', password: 'password' },
      };
  }
}

/** A PodGroup's members come from a Job of the same name. The official cluster makes its default worker group. */
export async function create(
  cluster: TestCluster,
  namespace: string,
  kind: CustomKind,
  shape: Shape = {},
): Promise<Subject> {
  const key = { namespace, name: nameOf(kind) };
  if (kind !== WorkerGroup) await cluster.client.create(kind, { metadata: key, spec: specOf(kind, shape) });
  const { size = 2, gang, cpu } = shape;
  if (POD_GROUPS.includes(kind) && size > 0) {
    const label = kind === PodGroup ? 'scheduling.x-k8s.io/pod-group' : 'pod-group.scheduling.sigs.k8s.io';
    const schedulingGates = gang ? [{ name: 'tutti.operator/gang' }] : undefined;
    const template = {
      metadata: { labels: { [label]: key.name } },
      spec: { containers: [], ...podOf('member', cpu), restartPolicy: 'Never', schedulingGates },
    };
    const spec = { parallelism: size, completions: size, backoffLimit: 0, template };
    await cluster.client.create(Jobs, { metadata: key, spec });
  }
  return { kind, key };
}

export function titleOf({ kind, key }: Subject): string {
  return `${kind.kind}.${kind.group} ${key.name}`;
}

/** Waits for the reason that `tutti_object_ready` would show, and returns the object. */
export function reaches(cluster: TestCluster, subject: Subject, reason: string | RegExp): Promise<AnyObject> {
  return eventually(async () => {
    const object = (await cluster.client.get(subject.kind, subject.key)) as AnyObject;
    const pattern = typeof reason === 'string' ? reason : reason.source;
    const text = `${readinessOf(object).reason} in ${titleOf(subject)}: ${findCondition(object, 'Ready')?.message ?? ''}`;
    expect(text).toMatch(new RegExp(`^(${pattern}) `));
    return object;
  });
}
