// Sets up the same full nodes twice, and has a gang of one preempt in one arena and an ungated pod in the other.
import { createHash } from 'node:crypto';
import { formatTime, PodDisruptionBudgets, Pods } from '@tutti/kube';
import { eventually, type TestCluster } from '@tutti/testing';
import { Arena, GPU } from './arena.ts';
import { livePods, type Rank, ranked, runPods } from './contest.ts';

const NODES = 3;
const GPUS_PER_NODE = 4;

interface Tenant {
  id: string;
  node: number;
  rank: Rank;
  gpus: number;
  ageMinutes: number;
  isGuarded: boolean;
}

interface Layout {
  tenants: Tenant[];
  disruptionsAllowed: number;
  wanted: number;
}

function drawLayout(seed: number): Layout {
  let draws = 0;
  const below = (limit: number): number =>
    createHash('sha256').update(`${seed}/${draws++}`).digest().readUInt32BE() % limit;
  const tenants: Tenant[] = [];
  for (let node = 0; node < NODES; node += 1) {
    for (let free = GPUS_PER_NODE; free > 0;) {
      const gpus = 1 + below(Math.min(free, 3));
      // No two have the same age, since the scheduler breaks a tie at random.
      const ageMinutes = below(100) * 100 + tenants.length;
      const rank = below(2) === 0 ? 'low' : 'middle';
      tenants.push({ id: `t${tenants.length}`, node, rank, gpus, ageMinutes, isGuarded: below(3) === 0 });
      free -= gpus;
    }
  }
  return { tenants, disruptionsAllowed: below(2), wanted: 1 + below(GPUS_PER_NODE) };
}

async function build(cluster: TestCluster, { tenants, disruptionsAllowed }: Layout): Promise<Arena> {
  const { client } = cluster;
  const arena = await Arena.create(cluster, []);
  const capacity = { [GPU]: String(GPUS_PER_NODE) };
  const nodes = await Promise.all(Array.from({ length: NODES }, () => arena.addNode({ capacity })));
  await Promise.all(
    tenants.map(async ({ id, node, rank, gpus, ageMinutes, isGuarded }) => {
      const labels = { id, guarded: String(isGuarded) };
      const startTime = formatTime(new Date(Date.UTC(2020, 0) - ageMinutes * 60_000));
      for (const { metadata } of await runPods(
        cluster,
        arena,
        1,
        ranked(rank, gpus, { nodeName: nodes[node] }),
        labels,
      ))
        await client.patch(Pods, metadata, { status: { startTime } }, 'status');
    }),
  );
  const guarded = tenants.filter(({ isGuarded }) => isGuarded).length;
  const { metadata } = await client.create(PodDisruptionBudgets, {
    metadata: { namespace: arena.namespace, name: 'guarded' },
    spec: {
      minAvailable: Math.max(guarded - disruptionsAllowed, 0),
      selector: { matchLabels: { guarded: 'true' } },
    },
  });
  await eventually(async () =>
    expect((await client.get(PodDisruptionBudgets, metadata)).status).toMatchObject({
      observedGeneration: 1,
      currentHealthy: guarded,
    }),
  );
  return arena;
}

/** The ids of each side's victims. */
export async function compareVictims(
  cluster: TestCluster,
  seed: number,
): Promise<{ ours: string[]; schedulers: string[] }> {
  const layout = drawLayout(seed);
  const victimsOf = async (more: object): Promise<string[]> => {
    const arena = await build(cluster, layout);
    await arena.gang('urgent', 1, ranked('high', layout.wanted, more));
    await arena.isPlaced('urgent', 1);
    const left = (await livePods(cluster, arena)).map(({ metadata }) => metadata.labels?.id);
    return layout.tenants.map(({ id }) => id).filter((id) => !left.includes(id));
  };
  const [ours, schedulers] = await Promise.all([victimsOf({}), victimsOf({ schedulingGates: [] })]);
  return { ours, schedulers };
}
