import { type Draft, type Pod, Pods, type PodSpec, ServiceAccounts, sleep } from '@tutti/kube';
import { ensureRelease, type Release, RELEASES } from '@tutti/testing';
import { addGpuNodes, addTooLargeGang, allGangsWait, foreignMetadata } from '../gpu-cluster.ts';
import { cpuMs, peakMiB } from '../process-use.ts';
import type { Row } from '../report.ts';
import type { Rig } from '../rig.ts';
import { type ByRound, type Scenario, takeTurns } from '../scenario.ts';
import { median, seconds } from '../statistics.ts';
import { inParallel, markRunning, range } from '../workloads.ts';
import { workerPod } from './fan-out.ts';

const [PODS, NODES] = [10_000, 300];
const [REPLACED, REPLACE_EVERY_MS] = [400, 20];
/** Fixed, so that a later release does not move the target. */
const RELEASE = RELEASES[0];

type Figures = Record<'peakMiB' | 'readyMs' | 'startCpuMs' | 'churnCpuMs', number>;
type Contenders = Record<'tutti' | 'release', ByRound<Figures>>;

/** What other people's pods cost: gang admission has to count each one that has a node. */
export const foreignPods: Scenario = async (rig, rounds) => {
  const { client } = rig;
  const release = await ensureRelease(RELEASE);
  const { spec } = await workerPod(rig);
  await addGpuNodes(rig, NODES);
  const race = (churn?: () => Promise<void>): Promise<Contenders> =>
    takeTurns(
      rig,
      rounds,
      { tutti: () => measure(rig, undefined, churn), release: () => measure(rig, release, churn) },
      () => rig.stopPrograms(),
    );
  const empty = await race();

  const namespace = await rig.createNamespace();
  await client.create(ServiceAccounts, { metadata: { namespace, name: spec.serviceAccountName ?? '' } });
  await inParallel(range(PODS), (n) =>
    client.createAnother(Pods, foreignPod(namespace, n, { ...spec, nodeName: nodeOf(n) })),
  );
  let replaced = 0;
  const crowded = await race(async () => {
    const replacements: Promise<void>[] = [];
    while (replacements.length < REPLACED) {
      replacements.push(replace(rig, namespace, replaced++, spec));
      // A replacement that fails ends the wait at once. One that is slow delays no other.
      await Promise.race([sleep(REPLACE_EVERY_MS), replacements.at(-1)?.then(() => sleep(REPLACE_EVERY_MS))]);
    }
    await Promise.all(replacements);
  });

  const added = (name: keyof Contenders, figure: keyof Figures): number[] =>
    crowded[name][figure].map((value) => value - median(empty[name][figure]));
  const cpuRow = (work: string, of: (name: keyof Contenders) => number[], limit?: number): Row => ({
    work,
    unit: 's',
    tutti: seconds(of('tutti')),
    against: `release ${RELEASE.slice(0, 7)}`,
    reference: seconds(of('release')),
    limit,
  });
  const pods = `${PODS.toLocaleString('en')} foreign pods`;
  return [
    cpuRow(`CPU time that ${pods} add to a start`, (name) => added(name, 'startCpuMs'), 0.5),
    cpuRow('CPU time of that whole start', (name) => crowded[name].startCpuMs),
    cpuRow(`CPU time while ${REPLACED} of those pods are replaced`, (name) => crowded[name].churnCpuMs, 0.5),
    {
      work: `Added peak memory of a start beside ${pods}`,
      unit: 'MiB',
      tutti: added('tutti', 'peakMiB'),
      against: 'target',
      reference: 40,
      limit: 1,
    },
  ];
};

const nodeOf = (n: number): string => `node-${n % NODES}`;

function foreignPod(namespace: string, n: number, spec: PodSpec): Draft<Pod> {
  return { metadata: { namespace, ...foreignMetadata(n) }, spec };
}

/** As in a rollout: a new pod is made, is bound and turns Ready, and then the oldest goes. */
async function replace({ client }: Rig, namespace: string, n: number, spec: PodSpec): Promise<void> {
  const pod = await client.create(Pods, foreignPod(namespace, PODS + n, spec));
  const { name } = pod.metadata;
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  const body = { apiVersion: 'v1', kind: 'Binding', metadata: { name }, target: { name: nodeOf(n) } };
  await client.request({ method: 'POST', path: `${pods}/${name}/binding`, body });
  await markRunning(client, pod);
  const query = { gracePeriodSeconds: 0 };
  await client.request({ method: 'DELETE', path: `${pods}/${foreignMetadata(n).name}`, query });
}

async function measure(
  rig: Rig,
  release: Release | undefined,
  churn?: () => Promise<void>,
): Promise<Figures> {
  // A new gang waits, so that this manager too plans around the pods.
  const namespace = await addTooLargeGang(rig);
  const tutti = await rig.startTutti({ release });
  const settle = async (): Promise<number> => {
    await sleep(1000);
    await tutti.manager.idle();
    return cpuMs(tutti);
  };
  await allGangsWait(rig, 1);
  const startCpuMs = await settle();
  const peak = peakMiB(tutti);
  const churnCpuMs = churn ? (await churn().then(settle)) - startCpuMs : 0;
  await tutti.stop();
  await rig.cluster.plane.erase(`/registry/pods/${namespace}/`);
  await rig.cluster.plane.erase('/registry/scheduling.x-k8s.io/');
  return { peakMiB: peak, readyMs: tutti.readyMs, startCpuMs, churnCpuMs };
}
