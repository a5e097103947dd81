import { Pods } from '@tutti/kube';
import { buildPod, eventually, findCondition, RELEASE_NAMESPACE } from '@tutti/testing';
import { peakMiB } from '../process-use.ts';
import type { Row } from '../report.ts';
import type { Rig } from '../rig.ts';
import { progress, type Scenario } from '../scenario.ts';
import { dsworker, DSWorkers, markRunning, range } from '../workloads.ts';

const POD_BYTES = 1_200_000;
const TARGET = { unit: 'MiB', against: 'target', reference: 60, limit: 1 };
/** The API server has over a gigabyte to send. */
const PATIENT = { timeout: 600_000 };

/** Foreign pods near the largest size that etcd stores: 100 of them, and ten times as many. */
export const largePods: Scenario = async (rig) => {
  const empty = await peakWhile(rig, 'no pods');
  const namespace = await rig.createNamespace();
  const create = async (numbers: number[]): Promise<void> => {
    for (const n of numbers) {
      const env = [{ name: 'DATA', value: String(n).padEnd(POD_BYTES, 'x') }];
      // Bound, so that gang admission has to count each one.
      const pod = buildPod({ namespace, name: `large-${n}` }, { nodeName: `node-${n % 300}` }, { env });
      await rig.client.createAnother(Pods, pod);
    }
  };
  const rows: Row[] = [];
  let made = 0;
  for (const count of [100, 1000]) {
    const pods = `${count.toLocaleString('en')} foreign pods of 1.2 MB`;
    const watched = await peakWhile(rig, `growing to ${pods}`, () => create(range(count).slice(made)));
    const listed = await peakWhile(rig, pods);
    made = count;
    rows.push(
      { ...TARGET, work: `Added peak memory while growing to ${pods}`, tutti: watched - empty },
      { ...TARGET, work: `Added peak memory of a start beside ${pods}`, tutti: listed - empty },
    );
  }
  return rows;
};

/** The peak of a new manager, once it has seen every pod. */
async function peakWhile(rig: Rig, name: string, work?: () => Promise<void>): Promise<number> {
  const manager = await rig.cluster.startManager({
    args: ['--log-level=info', '--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`],
    node: rig.node,
    waitUntilReady: false,
  });
  try {
    const readyz = `${await manager.url('health')}/readyz`;
    await eventually(
      async () => {
        const response = await fetch(readyz);
        const checks = await response.text();
        if (!response.ok) throw new Error(checks);
      },
      { ...PATIENT, signal: manager.ended },
    );
    await work?.();
    await passOnePod(rig, manager.ended);
    progress(name, { peakMiB: peakMiB(manager) });
    return peakMiB(manager);
  } finally {
    await manager.stop();
  }
}

/** A manager that has seen a new pod turn Ready has seen all before it, since one watch brings them all. */
async function passOnePod(rig: Rig, signal: AbortSignal): Promise<void> {
  const { client } = rig;
  const namespace = await rig.createNamespace();
  const { metadata } = await client.create(DSWorkers, dsworker(namespace, 'marker', 1));
  await eventually(
    async () => {
      for (const pod of await client.list(Pods, { namespace })) await markRunning(client, pod);
      const ready = findCondition(await client.get(DSWorkers, metadata), 'Ready');
      if (ready?.status !== 'True') throw new Error(`the DSWorker is not Ready: ${String(ready?.message)}`);
    },
    { ...PATIENT, signal },
  );
}
