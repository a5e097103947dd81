import { Pods, sleep } from '@tutti/kube';
import { getText, parseMetrics } from '@tutti/testing';
import { PodWatch } from '../pod-watch.ts';
import type { Rig } from '../rig.ts';
import { progress, type Scenario, timed } from '../scenario.ts';
import { median, seconds } from '../statistics.ts';
import { range } from '../workloads.ts';
import { addWorkers, allWorkersReady, startOn } from './managed-pods.ts';

const OBJECTS = 1000;
const HALF_RETRY_PERIOD_MS = 1000;
const WRITES = ['POST', 'PUT', 'PATCH', 'APPLY', 'DELETE'];
/** These store nothing, are the election itself, or are the benchmark's and the API server's own. */
const isUncounted = ({ resource, subresource }: Record<string, string | undefined>): boolean =>
  ['selfsubjectaccessreviews', 'selfsubjectrulesreviews', 'leases'].includes(resource ?? '') ||
  subresource === 'token';

export const restart: Scenario = async (rig, rounds) => {
  const { client, cluster } = rig;
  let tutti = await rig.startTutti();
  const pods = await addWorkers(rig, OBJECTS, 1);
  await allWorkersReady(rig, OBJECTS);

  const [readyMs, kubectlMs, handOverMs]: [number[], number[], number[]] = [[], [], []];
  let writes = 0;
  while (readyMs.length < rounds) {
    await tutti.stop();
    kubectlMs.push(await timed(() => cluster.kubectl(['get', 'dsworkers,pods', '-A', '-o', 'json'])));
    const before = await writesSoFar(rig);
    tutti = await startOn(rig, OBJECTS);
    readyMs.push(tutti.readyMs);
    for (const [request, total] of await writesSoFar(rig)) {
      const count = total - (before.get(request) ?? 0);
      if (count > 0) progress(request, { count });
      writes += count;
    }
  }

  for (const { metadata } of range(rounds).flatMap((round) => pods[round] ?? [])) {
    const standby = await rig.startTutti();
    const watch = await PodWatch.open(client, metadata.namespace);
    await sleep(1000);
    const replaced = watch.reaches(watch.added.length + 1);
    const leader = tutti;
    handOverMs.push(
      await timed(async () => {
        // Work that arrives only once the leader takes no more, so that the write is the standby's.
        await leader.stop();
        await Promise.all([client.delete(Pods, metadata), replaced]);
      }),
    );
    watch.close();
    tutti = standby;
  }
  progress('restart', { readyMs: median(readyMs), kubectlMs: median(kubectlMs), writes });
  return [
    {
      work: 'Ready after a restart on 1,000 DSWorkers',
      unit: 's',
      tutti: seconds(readyMs),
      against: 'kubectl',
      reference: seconds(kubectlMs),
      limit: 1,
    },
    {
      work: 'Writes after those restarts',
      unit: '',
      tutti: writes,
      against: 'target',
      reference: 0,
      limit: 1,
    },
    {
      work: "From the leader's SIGTERM to the standby's first write",
      unit: 'ms',
      tutti: handOverMs,
      against: 'target',
      reference: HALF_RETRY_PERIOD_MS,
      limit: 1,
    },
  ];
};

/** By the API server's own count, for each kind of request. */
async function writesSoFar({ cluster }: Rig): Promise<Map<string, number>> {
  const series = parseMetrics(await getText(cluster.plane.access(), '/metrics')).filter(
    ({ name, labels }) =>
      name === 'apiserver_request_total' && WRITES.includes(labels.verb ?? '') && !isUncounted(labels),
  );
  return new Map(series.map(({ labels, value }) => [JSON.stringify(labels), value]));
}
