import { type Pod, Pods, sleep } from '@tutti/kube';
import { eventually, findCondition } from '@tutti/testing';
import { copyNamespace } from '../copy-namespace.ts';
import { cpuPerChange, growthRow } from '../cost.ts';
import { PodWatch } from '../pod-watch.ts';
import { peakMiB, residentMiB } from '../process-use.ts';
import type { Rig, Tutti } from '../rig.ts';
import { progress, type Scenario, timed } from '../scenario.ts';
import { seconds } from '../statistics.ts';
import { RENEWAL_GAP_MS } from '../vigil.ts';
import { dsworker, DSWorkers, inParallel, markRunning, range } from '../workloads.ts';

const OBJECTS_PER_NAMESPACE = 50;
const CHANGES = 100;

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

  const restarted = await startOn(rig, 500);
  progress('restarted', { readyMs: restarted.readyMs, peakMiB: peakMiB(restarted) });
  const memory = { unit: 'MiB', against: 'target', reference: 150, limit: 1 };
  return [
    { ...memory, work: 'Peak memory while growing to 10,000 managed pods', tutti: peak },
    { ...memory, work: 'Peak memory of a start on those', tutti: peakMiB(restarted) },
    { work: 'Ready after a restart on those', unit: 's', tutti: seconds(restarted.readyMs) },
    growthRow('pod that turns unready', ['1,000 pods', small], ['10,000 pods', large]),
  ];
};

/** Tutti makes the first and the last thousand pods. The others are copies, made while no manager runs. */
export const fiftyThousandPods: Scenario = async (rig) => {
  const thousands = 50;
  await rig.startTutti();
  const first = await addWorkers(rig, 50, 20);
  await allWorkersReady(rig, 50);
  await rig.stopPrograms();
  const copyMs = await timed(() => copyNamespace(rig, first[0]?.metadata.namespace ?? '', thousands - 2));
  progress('copied', { copyMs });

  const grown = await startOn(rig, (thousands - 1) * 50);
  await addWorkers(rig, 50, 20);
  await allWorkersReady(rig, thousands * 50);
  const growing = peakMiB(grown);
  progress('grown', { readyMs: grown.readyMs, peakMiB: growing });
  await grown.stop();

  const restarted = await startOn(rig, thousands * 50);
  // Long enough for several renewals, however soon the manager came to rest.
  await sleep(10_000);
  const pods = `${thousands},000 managed pods`;
  return [
    {
      work: `Peak memory with ${pods}`,
      unit: 'MiB',
      tutti: Math.max(growing, peakMiB(restarted)),
      against: "the chart's limit",
      reference: 512,
    },
    { work: 'Ready after a restart on those', unit: 's', tutti: seconds(restarted.readyMs) },
    {
      work: 'Longest time between lease renewals with those',
      unit: 'ms',
      tutti: rig.vigil.longestRenewalGapMs || NaN,
      against: 'target',
      reference: RENEWAL_GAP_MS,
      limit: 1,
    },
  ];
};

/** Starts a manager, and waits until it has reconciled that many DSWorkers and come to rest. */
export async function startOn(rig: Rig, objects: number): Promise<Tutti> {
  const tutti = await rig.startTutti();
  const { manager } = tutti;
  await eventually(
    async () => {
      const count = await manager.metric('controller_runtime_reconcile_total');
      if (count < objects) throw new Error(`the manager has reconciled ${count} of ${objects} objects`);
    },
    { timeout: 300_000, signal: manager.ended },
  );
  await manager.idle();
  return tutti;
}

export async function allWorkersReady({ client }: Rig, count: number): Promise<void> {
  await eventually(async () => {
    const ready = (await client.list(DSWorkers)).filter(
      (each) => findCondition(each, 'Ready')?.status === 'True',
    );
    if (ready.length !== count) throw new Error(`${ready.length} of ${count} DSWorkers are Ready`);
  });
}
