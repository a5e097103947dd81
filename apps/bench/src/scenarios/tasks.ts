import { formatTime, Nodes } from '@tutti/kube';
import { nodeObject } from '@tutti/testing';
import { cpuPerChange, growthRow } from '../cost.ts';
import { residentMiB } from '../process-use.ts';
import type { Rig } from '../rig.ts';
import { type Scenario, takeTurns } from '../scenario.ts';
import { inParallel, range, taskGroup, TaskGroups, Tasks } from '../workloads.ts';

/** Of a group's tasks, after as many to warm up: the later ones cost more. */
const MEASURED_SHARE = 0.45;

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
