import { sleep } from '@tutti/kube';
import { PodWatch } from '../pod-watch.ts';
import { cpuMs, residentMiB } from '../process-use.ts';
import type { Running } from '../rig.ts';
import { type Scenario, takeTurns, timed } from '../scenario.ts';
import { seconds } from '../statistics.ts';
import { daskCluster, DaskClusters, inParallel, range } from '../workloads.ts';

const CLUSTERS = 50;
const WORKERS = 10;
const IDLE_MS = 5_000;

export const dask: Scenario = async (rig, rounds) => {
  const measure = async (operator: Running): Promise<Record<'idleMiB' | 'ms' | 'cpuMs', number>> => {
    // Both operators make Deployments.
    await rig.startKubernetes(['deployment', 'replicaset']);
    const namespace = await rig.createNamespace();
    const pods = await PodWatch.open(rig.client, namespace);
    await sleep(IDLE_MS);
    const [idleMiB, cpuBefore] = [residentMiB(operator), cpuMs(operator)];
    const createAll = (): Promise<void> =>
      inParallel(range(CLUSTERS), (n) =>
        rig.client.create(DaskClusters, daskCluster(namespace, `dask-${n}`, WORKERS)),
      );
    const ms = await timed(() => Promise.all([createAll(), pods.reaches(CLUSTERS * (WORKERS + 1))]));
    pods.close();
    return { idleMiB, ms, cpuMs: cpuMs(operator) - cpuBefore };
  };
  const { tutti, official } = await takeTurns(rig, rounds, {
    tutti: async () => measure(await rig.startTutti()),
    official: async () => measure(await rig.startDaskOperator()),
  });
  const inSeconds = { unit: 's', against: 'official operator' };
  const idle = { work: 'Resident memory, idle', unit: 'MiB', tutti: tutti.idleMiB, limit: 1 };
  return [
    {
      ...inSeconds,
      work: '550 pods of 50 DaskClusters',
      tutti: seconds(tutti.ms),
      reference: seconds(official.ms),
      limit: 1 / 3,
    },
    {
      ...inSeconds,
      work: 'CPU time for those',
      tutti: seconds(tutti.cpuMs),
      reference: seconds(official.cpuMs),
      limit: 1 / 5,
    },
    { ...idle, against: 'official operator', reference: official.idleMiB },
    { ...idle, against: 'target', reference: 90 },
  ];
};
