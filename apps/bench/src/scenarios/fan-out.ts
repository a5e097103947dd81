import { KubeClient, loadClusterAccess, Pods, type PodSpec, ServiceAccounts, sleep } from '@tutti/kube';
import { PodWatch } from '../pod-watch.ts';
import { cpuMs } from '../process-use.ts';
import type { Row } from '../report.ts';
import type { Rig, Running } from '../rig.ts';
import { type ByRound, type Scenario, takeTurns, timed } from '../scenario.ts';
import { startSlowLink } from '../slow-link.ts';
import { median, seconds } from '../statistics.ts';
import { dsworker, DSWorkers, inParallel, range, ReplicaSets, templateOf } from '../workloads.ts';

const PARENTS = 50;
const REPLICAS = 20;
const PODS = PARENTS * REPLICAS;
const DELETIONS = 50;
/** Lets the last status and Event writes end, so that each replacement starts from rest. */
const REST_MS = 40;
const SETTLE_MS = 1500;

type Figures = Record<'fanOutMs' | 'replacementMs' | 'cpuMs', number>;

export const fanOut: Scenario = async (rig, rounds) => {
  const { tutti, replicaSet, bare } = await race(rig, rounds, rig.cluster.plane.server, DELETIONS);
  return [
    ...fanOutRows('1,000 pods of 50 DSWorkers', tutti, replicaSet, bare),
    {
      work: 'Replacing a deleted pod',
      unit: 'ms',
      tutti: tutti.replacementMs,
      against: 'ReplicaSet controller',
      reference: replicaSet.replacementMs,
      limit: 1,
    },
  ];
};

export const slowFanOut: Scenario = async (rig, rounds) => {
  const link = await startSlowLink(rig.cluster.plane.server, 20);
  try {
    const { tutti, replicaSet, bare } = await race(rig, rounds, link.server, 0);
    return fanOutRows('1,000 pods with 20 ms added to each request', tutti, replicaSet, bare);
  } finally {
    link.close();
  }
};

function fanOutRows(
  work: string,
  tutti: ByRound<Figures>,
  replicaSet: ByRound<Figures>,
  bare: ByRound<Figures>,
): Row[] {
  const common = { work, unit: 's', tutti: seconds(tutti.fanOutMs) };
  return [
    { ...common, against: 'ReplicaSet controller', reference: seconds(replicaSet.fanOutMs), limit: 1 },
    { ...common, against: 'bare client', reference: seconds(bare.fanOutMs), limit: 1.15 },
  ];
}

async function race(
  rig: Rig,
  rounds: number,
  server: string,
  deletions: number,
): Promise<Record<'tutti' | 'replicaSet' | 'bare', ByRound<Figures>>> {
  const { client } = rig;
  const { spec, labels } = await workerPod(rig);
  const namespaceWithAccount = async (): Promise<string> => {
    const namespace = await rig.createNamespace();
    await client.create(ServiceAccounts, { metadata: { namespace, name: spec.serviceAccountName ?? '' } });
    return namespace;
  };
  const ofController = (
    program: Running,
    namespace: string,
    create: (name: string) => Promise<unknown>,
  ): Promise<Figures> =>
    measure(rig, program, namespace, deletions, () => inParallel(range(PARENTS), (n) => create(`etl-${n}`)));

  return takeTurns(rig, rounds, {
    tutti: async () => {
      const namespace = await rig.createNamespace();
      return ofController(await rig.startTutti({ server }), namespace, (name) =>
        client.create(DSWorkers, dsworker(namespace, name, REPLICAS)),
      );
    },
    replicaSet: async () => {
      const namespace = await namespaceWithAccount();
      return ofController(await rig.startKubernetes(['replicaset'], server), namespace, (name) => {
        const matchLabels = { ...labels, 'tutti.operator/dsworker': name };
        const template = { metadata: { labels: matchLabels }, spec };
        return client.create(ReplicaSets, {
          metadata: { namespace, name },
          spec: { replicas: REPLICAS, selector: { matchLabels }, template },
        });
      });
    },
    bare: async () => {
      const namespace = await namespaceWithAccount();
      const bare = KubeClient.connect(loadClusterAccess(await rig.kubeconfigOfTutti(server)));
      const createAll = (): Promise<void> =>
        inParallel(range(PODS), (n) =>
          bare.create(Pods, { metadata: { namespace, name: `etl-${n}`, labels }, spec }),
        );
      return measure(rig, process, namespace, 0, createAll).finally(() => bare.close());
    },
  });
}

async function measure(
  { client }: Rig,
  program: Pick<Running, 'pid'>,
  namespace: string,
  deletions: number,
  start: () => Promise<void>,
): Promise<Figures> {
  const pods = await PodWatch.open(client, namespace);
  await sleep(SETTLE_MS);
  const cpuBefore = cpuMs(program);
  const fanOutMs = await timed(() => Promise.all([start(), pods.reaches(PODS)]));
  const cpu = cpuMs(program) - cpuBefore;
  const replacements: number[] = [];
  if (deletions > 0) await sleep(2 * SETTLE_MS);
  for (const pod of pods.added.filter((_, index) => index % REPLICAS === 0).slice(0, deletions)) {
    const replaced = pods.reaches(pods.added.length + 1);
    replacements.push(await timed(() => Promise.all([client.delete(Pods, pod), replaced])));
    await sleep(REST_MS);
  }
  pods.close();
  if (pods.added.length !== PODS + deletions) throw new Error(`${pods.added.length} pods were made`);
  return { fanOutMs, cpuMs: cpu, replacementMs: deletions > 0 ? median(replacements) : NaN };
}

/** The pod that Tutti makes, for the peers to make too. It also warms the API server up. */
export async function workerPod(rig: Rig): Promise<{ spec: PodSpec; labels: Record<string, string> }> {
  const namespace = await rig.createNamespace();
  const pods = await PodWatch.open(rig.client, namespace);
  await rig.startTutti();
  await rig.client.create(DSWorkers, dsworker(namespace, 'etl', 100));
  await pods.reaches(100);
  pods.close();
  const pod = await rig.client.get(Pods, pods.added[0] ?? { name: '' });
  await rig.reset();
  return { spec: templateOf(pod), labels: { ...pod.metadata.labels } };
}
