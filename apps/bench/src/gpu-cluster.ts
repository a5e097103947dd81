// What a shared GPU cluster holds: nodes in racks and zones, gangs with constraints, and other people's pods.
import { createHash } from 'node:crypto';
import { type DraftMeta, Nodes, Pods, type PodSpec } from '@tutti/kube';
import { buildPod, eventually, findCondition, nodeObject } from '@tutti/testing';
import type { Rig } from './rig.ts';
import { inParallel, PodGroups, range } from './workloads.ts';

export const GPU = 'nvidia.com/gpu';
export const GROUP_LABEL = 'scheduling.x-k8s.io/pod-group';
const HOSTNAME = 'kubernetes.io/hostname';
const [RACK, ZONE] = ['example.com/rack', 'topology.kubernetes.io/zone'];
const NODES_PER_RACK = 10;
const ZONES = 3;

export function addGpuNodes({ client }: Rig, count: number): Promise<void> {
  return inParallel(range(count), (n) => {
    const rack = Math.floor(n / NODES_PER_RACK);
    const labels = { [RACK]: `rack-${rack}`, [ZONE]: `zone-${rack % ZONES}` };
    const capacity = { cpu: '96', memory: '1Ti', pods: '110', [GPU]: '8' };
    return client.createAnother(Nodes, nodeObject({ name: `node-${n}`, labels, capacity }, 'v1.34.0'));
  });
}

export interface Member {
  gpus: number;
  cpu?: string;
  hostPort?: number;
  spec?: Partial<PodSpec>;
}

export interface GangShape {
  members: Member[];
  topology?: string;
}

/** A member with no `nodeName` is gated. There is no kubelet, so a pod that is deleted goes at once. */
export async function addGang(
  { client }: Rig,
  namespace: string,
  name: string,
  shape: GangShape,
): Promise<void> {
  const { members, topology } = shape;
  const annotations = topology ? { 'tutti.operator/topology': topology } : undefined;
  await client.create(PodGroups, {
    metadata: { namespace, name, annotations },
    spec: { minMember: members.length },
  });
  for (const [index, { gpus, cpu = '8', hostPort, spec }] of members.entries()) {
    const limits = gpus > 0 ? { [GPU]: String(gpus) } : undefined;
    const pod = buildPod(
      { namespace, name: `${name}-${index}`, labels: { [GROUP_LABEL]: name } },
      {
        restartPolicy: 'Never',
        terminationGracePeriodSeconds: 0,
        schedulingGates: spec?.nodeName ? [] : [{ name: 'tutti.operator/gang' }],
        ...spec,
      },
      {
        resources: { requests: { cpu, memory: '32Gi' }, limits },
        ports: hostPort ? [{ containerPort: hostPort, hostPort }] : [],
      },
    );
    await client.createAnother(Pods, pod);
  }
}

/** Six kinds of constraint in turn, with requests that differ from gang to gang. Each needs most of two nodes. */
export function shapeOf(name: string, kind: number, common: Partial<PodSpec>): GangShape {
  const labelSelector = { matchLabels: { [GROUP_LABEL]: name } };
  const cpu = `${4000 + (kind % 37) * 100}m`;
  const alike = (count: number, gpus: number, spec: Partial<PodSpec> = {}, hostPort?: number): Member[] =>
    range(count).map(() => ({ gpus, cpu, hostPort, spec: { ...common, ...spec } }));
  const apart = [{ topologyKey: HOSTNAME, labelSelector }];
  const spread = { maxSkew: 2, topologyKey: HOSTNAME, whenUnsatisfiable: 'DoNotSchedule', labelSelector };
  switch (kind % 6) {
    case 0:
      return {
        members: alike(2, 7, {
          affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: apart } },
        }),
      };
    case 1:
      return { members: alike(4, 4, { topologySpreadConstraints: [spread] }) };
    case 2:
      return { members: alike(2, 8, {}, 9000 + (kind % 7)) };
    case 3:
      return { members: alike(8, 2), topology: RACK };
    case 4:
      return { members: alike(4, 4), topology: `preferred:${RACK}` };
    default:
      return { members: [...alike(1, 0), ...alike(2, 8)] };
  }
}

/**
 * One more whole node than a rack has, so it is planned for every way in which room could come. Its first member fits
 * no node, so that a release that knows nothing of racks holds it too. Returns its namespace.
 */
export async function addTooLargeGang(rig: Rig): Promise<string> {
  const members = range(NODES_PER_RACK + 1).map((n) => ({ gpus: n === 0 ? 9 : 8 }));
  const namespace = await rig.createNamespace();
  await addGang(rig, namespace, 'too-large', { members, topology: RACK });
  return namespace;
}

export async function allGangsWait({ client }: Rig, count: number): Promise<void> {
  await eventually(
    async () => {
      const reasons = (await client.list(PodGroups)).map((group) => findCondition(group, 'Admitted')?.reason);
      const waiting = reasons.filter((reason) => reason === 'WaitingForRoom' || reason === 'DoesNotFit');
      if (waiting.length !== count)
        throw new Error(`${waiting.length} gangs wait for room, and not ${count}`);
    },
    { timeout: 300_000 },
  );
}

/**
 * The name, labels and owner of a pod of one of 500 Helm releases: Deployments, StatefulSets and Indexed Jobs in turn.
 * The last two give each pod labels of its own.
 */
export function foreignMetadata(n: number): DraftMeta & { name: string } {
  const [release, index] = [n % 500, String(Math.floor(n / 500))];
  const app = `service-${release}`;
  const hash = createHash('sha256').update(app).digest('hex');
  const uid = hash.slice(0, 32).replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  const name = `${app}-${index}`;
  const [apiVersion, kind, own] = (
    [
      ['apps/v1', 'ReplicaSet', { 'pod-template-hash': hash.slice(0, 10) }],
      [
        'apps/v1',
        'StatefulSet',
        {
          'controller-revision-hash': `${app}-${hash.slice(0, 10)}`,
          'statefulset.kubernetes.io/pod-name': name,
          'apps.kubernetes.io/pod-index': index,
        },
      ],
      [
        'batch/v1',
        'Job',
        {
          'batch.kubernetes.io/controller-uid': uid,
          'batch.kubernetes.io/job-name': app,
          'batch.kubernetes.io/job-completion-index': index,
          'controller-uid': uid,
          'job-name': app,
        },
      ],
    ] as const
  )[(release % 3) as 0 | 1 | 2];
  const labels = {
    'app.kubernetes.io/name': app,
    'app.kubernetes.io/instance': `${app}-production`,
    'app.kubernetes.io/component': 'server',
    'app.kubernetes.io/version': `1.${release % 20}.0`,
    'app.kubernetes.io/managed-by': 'Helm',
    'helm.sh/chart': `${app}-1.${release % 20}.0`,
    ...own,
  };
  return { name, labels, ownerReferences: [{ apiVersion, kind, name: app, uid, controller: true }] };
}
