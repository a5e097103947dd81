import { type Pod, Pods, ServiceAccounts, sleep } from '@tutti/kube';
import { cpuPerChange, growthRow } from '../cost.ts';
import { addGpuNodes, addTooLargeGang, allGangsWait, foreignMetadata } from '../gpu-cluster.ts';
import { PodWatch } from '../pod-watch.ts';
import { peakMiB, residentMiB } from '../process-use.ts';
import type { Rig } from '../rig.ts';
import { progress, type Scenario, takeTurns } from '../scenario.ts';
import { median } from '../statistics.ts';
import { dsworker, DSWorkers, inParallel, markRunning, range } from '../workloads.ts';
import { workerPod } from './fan-out.ts';

const OBJECTS_PER_NAMESPACE = 50;
const CHANGES = 100;
const FOREIGN_NODES = 300;

/** Adds DSWorkers in new namespaces, and returns their pods once those are marked as running. */
export async function addWorkers(rig: Rig, objects: number, replicas: number): Promise<Pod[]> {
  const { client } = rig;
  const all: Pod[] = [];
  for (let made = 0; made < objects; made += OBJECTS_PER_NAMESPACE) {
    const namespace = await rig.createNamespace();
    const watch = await PodWatch.open(client, namespace);
    await inParallel(range(OBJECTS_PER_NAMESPACE), (n) =>
      client.create(DSWorkers, dsworker(namespace, `etl-${n}`, replicas)),
    );
    await watch.reaches(OBJECTS_PER_NAMESPACE * replicas);
    watch.close();
    const pods = await client.list(Pods, { namespace });
    await inParallel(pods, (pod) => markRunning(client, pod));
    all.push(...pods);
  }
  return all;
}

export const managedPods: Scenario = async (rig) => {
  const tutti = await rig.startTutti();
  const first = await addWorkers(rig, 50, 20);
  let flips = 0;
  const turnUnready = (): Promise<void> =>
    markRunning(rig.client, first[(flips++ * 21) % 1000] as Pod, false);
  const small = await cpuPerChange(tutti, CHANGES, turnUnready);
  progress('1,000 pods', { cpuMs: small, residentMiB: residentMiB(tutti) });
  await addWorkers(rig, 450, 20);
  const large = await cpuPerChange(tutti, CHANGES, turnUnready);
  const peak = peakMiB(tutti);
  progress('10,000 pods', { cpuMs: large, residentMiB: residentMiB(tutti), peakMiB: peak });
  await tutti.stop();

  const restarted = await rig.startTutti();
  await sleep(1000);
  await restarted.manager.idle();
  progress('restarted', { readyMs: restarted.readyMs, peakMiB: peakMiB(restarted) });
  const memory = { unit: 'MiB', against: 'target', reference: 150, limit: 1 };
  return [
    { ...memory, work: 'Peak memory while growing to 10,000 managed pods', tutti: peak },
    { ...memory, work: 'Peak memory of a start on those', tutti: peakMiB(restarted) },
    growthRow('pod that turns unready', ['1,000 pods', small], ['10,000 pods', large]),
  ];
};

export const foreignPods: Scenario = async (rig, rounds) => {
  const { client } = rig;
  const { spec } = await workerPod(rig);
  const peakAtStart = async (): Promise<{ peakMiB: number; readyMs: number }> => {
    // A gang waits, so that the manager also plans around the pods.
    await addGpuNodes(rig, FOREIGN_NODES);
    await addTooLargeGang(rig);
    const tutti = await rig.startTutti();
    await allGangsWait(rig, 1);
    await sleep(1000);
    await tutti.manager.idle();
    const peak = peakMiB(tutti);
    await tutti.stop();
    return { peakMiB: peak, readyMs: tutti.readyMs };
  };
  const { empty } = await takeTurns(rig, rounds, { empty: peakAtStart });
  await rig.reset();

  const namespace = await rig.createNamespace();
  await client.create(ServiceAccounts, { metadata: { namespace, name: spec.serviceAccountName ?? '' } });
  // Bound, so that gang admission has to count each one.
  await inParallel(range(10_000), (n) =>
    client.create(Pods, {
      metadata: { namespace, ...foreignMetadata(n) },
      spec: { ...spec, nodeName: `node-${n % FOREIGN_NODES}` },
    }),
  );
  const crowded = await peakAtStart();
  progress('10,000 foreign pods', crowded);
  const work = 'Added peak memory of a start beside 10,000 foreign pods';
  return [
    {
      work,
      unit: 'MiB',
      tutti: crowded.peakMiB - median(empty.peakMiB),
      against: 'target',
      reference: 40,
      limit: 1,
    },
  ];
};
