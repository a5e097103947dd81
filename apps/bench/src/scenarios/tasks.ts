import { formatTime, Nodes, Pods } from '@tutti/kube';
import { buildPod, eventually, findCondition, nodeObject } from '@tutti/testing';
import { cpuPerChange, growthRow } from '../cost.ts';
import { residentMiB } from '../process-use.ts';
import type { Rig } from '../rig.ts';
import { type Scenario, takeTurns } from '../scenario.ts';
import { createGang, inParallel, PodGroups, range, taskGroup, TaskGroups, Tasks } from '../workloads.ts';

const POD_CHANGES = 80;
/** Of a group's tasks, after as many to warm up: the later ones cost more. */
const MEASURED_SHARE = 0.45;

export const nodesAndGangs: Scenario = async (rig, rounds) => {
  const { few, manyNodes, manyGangs } = await takeTurns(rig, rounds, {
    few: () => whileGangsWait(rig, 100, 50),
    manyNodes: () => whileGangsWait(rig, 1000, 50),
    manyGangs: () => whileGangsWait(rig, 100, 500),
  });
  const change = 'pod that takes or frees room';
  return [
    growthRow(change, ['100 nodes', few.cpuMs], ['1,000 nodes', manyNodes.cpuMs]),
    growthRow(change, ['50 gangs', few.cpuMs], ['500 waiting gangs', manyGangs.cpuMs]),
  ];
};

export const tasks: Scenario = async (rig, rounds) => {
  const { few, many } = await takeTurns(rig, rounds, {
    few: () => whileTasksEnd(rig, 100),
    many: () => whileTasksEnd(rig, 1000),
  });
  return [growthRow('task that ends', ['100 nodes', few.cpuMs], ['1,000 nodes', many.cpuMs])];
};

function addNodes({ client }: Rig, count: number): Promise<void> {
  return inParallel(range(count), (n) =>
    client.create(Nodes, nodeObject({ name: `node-${n}`, capacity: { cpu: '8' } }, 'v1.34.0')),
  );
}

async function whileGangsWait(
  rig: Rig,
  nodes: number,
  gangs: number,
): Promise<Record<'cpuMs' | 'residentMiB', number>> {
  const { client } = rig;
  const namespace = await rig.createNamespace();
  const bind = (name: string, node: number, cpu: string, labels = {}): Promise<unknown> =>
    client.create(
      Pods,
      buildPod(
        { namespace, name, labels },
        { nodeName: `node-${node}` },
        { resources: { requests: { cpu } } },
      ),
    );
  await addNodes(rig, nodes);
  // A running gang fills every node, so the others have something to wait for.
  await inParallel(range(nodes), (n) =>
    bind(`running-${n}`, n, '6', { 'scheduling.x-k8s.io/pod-group': 'running' }),
  );
  await inParallel(range(gangs), (n) =>
    createGang(client, namespace, `gang-${n}`, `${4000 + (n % 10) * 100}m`),
  );
  const tutti = await rig.startTutti();
  await eventually(async () => {
    const reasons = (await client.list(PodGroups)).map((group) => findCondition(group, 'Admitted')?.reason);
    if (reasons.some((reason) => reason !== 'WaitingForRoom'))
      throw new Error('Not every gang waits for room');
  });
  const cpuMs = await cpuPerChange(tutti, POD_CHANGES, (index) =>
    index % 2 === 0
      ? bind(`visitor-${index}`, index % nodes, '1')
      : client.delete(Pods, { namespace, name: `visitor-${index - 1}` }, { gracePeriodSeconds: 0 }),
  );
  return { cpuMs, residentMiB: residentMiB(tutti) };
}

/** One group over all nodes. The benchmark ends each task, as an agent would, and waits for the next. */
async function whileTasksEnd(rig: Rig, nodes: number): Promise<Record<'cpuMs' | 'residentMiB', number>> {
  const { client } = rig;
  await addNodes(rig, nodes);
  const tutti = await rig.startTutti();
  const closed = new AbortController();
  const events = client
    .scoped({ signal: closed.signal })
    .watch(Tasks, { metadataOnly: true, resourceVersion: '0' });
  await client.create(TaskGroups, taskGroup('roll-call', 1));
  const cpuMs = await cpuPerChange(tutti, nodes * MEASURED_SHARE, async () => {
    for (;;) {
      const next = await events.next();
      if (next.done) throw new Error('The watch of the tasks ended');
      if (next.value.type !== 'ADDED') continue;
      const now = formatTime(new Date());
      const status = { phase: 'Succeeded', startTime: now, completionTime: now };
      return client.patch(Tasks, next.value.object.metadata, { status }, 'status');
    }
  });
  closed.abort();
  return { cpuMs, residentMiB: residentMiB(tutti) };
}
