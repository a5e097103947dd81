import {
  DeviceClasses,
  Nodes,
  PersistentVolumeClaims,
  PersistentVolumes,
  type Pod,
  Pods,
  ReplicaSets,
  ResourceClaimTemplates,
  ResourceSlices,
} from '@tutti/kube';
import { isPodLive } from '@tutti/runtime';
import {
  eventually,
  findCondition,
  kubernetesAtLeast,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { TOPOLOGY_ANNOTATION } from '../src/admission/annotations.ts';
import { GATE, isGated } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { Arena } from './arena.ts';
import * as claims from './claims-fixtures.ts';
import { CARD, CARDS, DATA, drawTrials, OTHER_GATE, RACK, type Trial } from './trials.ts';

/** The rates in the docs come from 200. */
const TRIALS = Number(process.env.TUTTI_GANG_TRIALS ?? 16);
const SEED = Number(process.env.TUTTI_GANG_SEED ?? 6);
const AT_ONCE = 4;
/** Long enough for the default timeout and a backoff, twice. */
const TRIAL_MS = 200_000;
const MAX_STREAM = 40;

const HAS_DEVICES = kubernetesAtLeast(34);
if (!HAS_DEVICES) console.warn('Leaving out device claims, which need Kubernetes 1.34.');

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    kubernetesControllers: [...claims.VOLUME_CONTROLLERS, ...(HAS_DEVICES ? claims.DEVICE_CONTROLLERS : [])],
    featureGates: HAS_DEVICES ? ['DRAExtendedResource'] : [],
  });
  if (HAS_DEVICES) await cluster.client.create(DeviceClasses, claims.deviceClass(CARDS, CARD));
  await cluster.startManager();
});
afterAll(() => cluster.stop());

const isJudged = (pod: Pod) =>
  pod.spec.nodeName ?? findCondition(pod, 'PodScheduled')?.reason === 'Unschedulable';
const remove = ({ metadata }: Pod) => cluster.client.delete(Pods, metadata, { gracePeriodSeconds: 0 });
const membersOf = async (arena: Arena) => (await arena.pods('g')).filter(isPodLive);
const sizeOf = ({ roles }: Trial) => roles.reduce((sum, { count }) => sum + count, 0);

/** Returns each node's labels by its name. */
async function build(
  arena: Arena,
  { nodes, volumeZone }: Trial,
): Promise<Map<string, Record<string, string>>> {
  const { client } = cluster;
  const { namespace } = arena;
  const labels = new Map<string, Record<string, string>>();
  for (const { cordoned, resident, promised, devices, ...node } of nodes) {
    // Without device claims the cards are a plain extended resource, or no gang that asks for one could fit.
    const capacity = { ...node.capacity, ...(!HAS_DEVICES && { [CARD]: String(devices) }) };
    const name = await arena.addNode({ ...node, capacity });
    labels.set(name, { ...node.labels, [claims.HOSTNAME]: name });
    if (cordoned) await client.patch(Nodes, { name }, { spec: { unschedulable: true } });
    if (resident) await arena.add(undefined, 1, { ...resident, nodeName: name });
    if (promised) {
      const waiting = { containers: [promised], schedulingGates: [{ name: OTHER_GATE }] };
      const [pod] = await arena.add(undefined, 1, waiting);
      await client.patch(Pods, pod!.metadata, { status: { nominatedNodeName: name } }, 'status');
    }
    if (HAS_DEVICES && devices > 0)
      await client.create(ResourceSlices, claims.deviceSlice(CARDS, name, devices));
  }
  if (HAS_DEVICES)
    await client.create(
      ResourceClaimTemplates,
      claims.deviceTemplate(namespace, CARDS, claims.devicesOf(CARDS)),
    );
  await client.create(PersistentVolumes, claims.volume(namespace, { [claims.ZONE]: volumeZone }));
  // A claim that comes sooner is bound only at the volume controller's next round, after 15 s.
  await eventually(async () =>
    expect((await client.get(PersistentVolumes, { name: namespace })).status?.phase).toBe('Available'),
  );
  const { metadata } = await client.create(
    PersistentVolumeClaims,
    claims.volumeClaim(namespace, DATA, { volumeName: namespace }),
  );
  await eventually(async () =>
    expect((await client.get(PersistentVolumeClaims, metadata)).status?.phase).toBe('Bound'),
  );
  return labels;
}

/** Keeps two ordinary pods going until it is told to stop, and then takes them away. */
async function stream(arena: Arena, { stream: containers }: Trial, stop: AbortSignal): Promise<void> {
  const alive: Pod[] = [];
  for (let n = 0; n < MAX_STREAM && !stop.aborted; n++) {
    const [pod] = await arena.add(undefined, 1, { containers: [containers[n % containers.length]!] });
    await eventually(async () =>
      expect(isJudged(await cluster.client.get(Pods, pod!.metadata))).toBeTruthy(),
    );
    if (alive.push(pod!) > 2) await remove(alive.shift()!);
  }
  await Promise.all(alive.map(remove));
}

async function submit(arena: Arena, trial: Trial): Promise<void> {
  await arena.group(
    'g',
    { minMember: sizeOf(trial) },
    trial.topology ? { [TOPOLOGY_ANNOTATION]: trial.topology } : undefined,
  );
  for (const { count, labels: role, spec: own, hasOtherGate } of trial.roles) {
    const schedulingGates = [{ name: GATE }, ...(hasOtherGate ? [{ name: OTHER_GATE }] : [])];
    const { metadata, spec } = arena.draft('g', {
      ...own,
      schedulingGates,
      ...(!HAS_DEVICES && { resourceClaims: [] }),
    });
    const labels = { ...metadata.labels, ...role };
    await cluster.client.create(ReplicaSets, {
      metadata: { namespace: arena.namespace, name: `role-${role.role}` },
      spec: {
        replicas: count,
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: { ...spec, restartPolicy: 'Always' } },
      },
    });
  }
}

interface Outcome {
  whole: boolean;
  rolledBack: boolean;
  /** What Tutti last said. */
  message?: string;
}

/** Plays the other gate's controller until the gang is whole, or held with none of it on a node. */
async function settle(arena: Arena, trial: Trial, outcome: Outcome): Promise<void> {
  await eventually(
    async () => {
      const group = await arena.read('g');
      const members = await membersOf(arena);
      for (const { metadata, spec } of members)
        if (spec.schedulingGates?.some(({ name }) => name === OTHER_GATE))
          await cluster.client.strategicMerge(Pods, metadata, {
            spec: { schedulingGates: [{ name: OTHER_GATE, $patch: 'delete' }] },
          });
      const { reason, message } = findCondition(group, 'Admitted') ?? {};
      outcome.message = `${reason}: ${message}`;
      outcome.rolledBack ||= group.status?.admission?.requeues !== undefined;
      outcome.whole = members.filter(({ spec }) => spec.nodeName).length === sizeOf(trial);
      const isHeld = members.every(isGated) && (reason === 'DoesNotFit' || reason === 'WaitingForRoom');
      if (!outcome.whole && !isHeld)
        throw new Error(`Neither whole nor held in ${arena.namespace}. ${outcome.message}`);
    },
    { timeout: TRIAL_MS },
  );
}

/** Waits until the group's status rests on all that has happened. */
async function catchUp(arena: Arena): Promise<void> {
  // Once a later gang has been through the queue, that has seen all that went before.
  const later = await Arena.create(cluster, []);
  await later.gang('probe', 1);
  await later.says('probe', 'DoesNotFit');
  await cluster.client.delete(CURRENT.kind, { namespace: later.namespace, name: 'probe' });
  // An edit that changes nothing, and brings on no new plan.
  const key = { namespace: arena.namespace, name: 'g' };
  const { metadata } = await cluster.client.patch(CURRENT.kind, key, { spec: { scheduleTimeoutSeconds: 0 } });
  await eventually(async () =>
    expect(findCondition(await arena.read('g'), 'Admitted')?.observedGeneration).toBe(metadata.generation),
  );
}

/** Whether the scheduler places the gang whole when nothing holds it. */
async function placesWithoutGates(arena: Arena): Promise<boolean> {
  await cluster.client.delete(CURRENT.kind, { namespace: arena.namespace, name: 'g' });
  // In the order of their roles, since a member may have affinity to the first.
  for (const { metadata } of await membersOf(arena)) {
    await cluster.client.patch(Pods, metadata, { spec: { schedulingGates: null } });
    await eventually(async () => expect(isJudged(await cluster.client.get(Pods, metadata))).toBeTruthy());
  }
  return (await membersOf(arena)).every(({ spec }) => spec.nodeName);
}

async function play(trial: Trial): Promise<Outcome & { wronglyHeld: boolean }> {
  const arena = await Arena.create(cluster, []);
  const nodes = await build(arena, trial);
  const outcome: Outcome = { whole: false, rolledBack: false };
  const stop = new AbortController();
  await Promise.all([
    stream(arena, trial, stop.signal),
    submit(arena, trial)
      .then(() => settle(arena, trial, outcome))
      .finally(() => stop.abort()),
  ]);
  if (!outcome.whole) await catchUp(arena).then(() => settle(arena, trial, outcome));
  const isPlaced = outcome.whole || (await placesWithoutGates(arena));

  const members = await membersOf(arena);
  const valuesOf = (key: string, pods = members) =>
    pods.map(({ spec }) => nodes.get(spec.nodeName ?? '')?.[key]);
  const meetsTopology = trial.topology !== RACK || new Set(valuesOf(RACK)).size === 1;
  if (outcome.whole) {
    expect(meetsTopology).toBe(true);
    // A required topology is a node selector, and a spread counts only the nodes that a selector allows.
    const eligible = [...nodes.values()].filter(
      (node) => trial.topology !== RACK || node[RACK] === valuesOf(RACK)[0],
    );
    // Tutti narrows such members to their planned domain, after which the scheduler no longer checks the skew.
    for (const { labels, spec } of trial.roles)
      for (const { topologyKey } of spec.topologySpreadConstraints ?? []) {
        const values = valuesOf(
          topologyKey,
          members.filter(({ metadata }) => metadata.labels?.role === labels.role),
        );
        const counts = eligible.map((node) => values.filter((value) => value === node[topologyKey]).length);
        expect(Math.max(...counts) - Math.min(...counts)).toBeLessThanOrEqual(1);
      }
  }
  for (const { labels } of trial.roles)
    await cluster.client.delete(ReplicaSets, { namespace: arena.namespace, name: `role-${labels.role}` });
  await Promise.all((await cluster.client.list(Pods, { namespace: arena.namespace })).map(remove));
  for (const name of nodes.keys()) await cluster.nodes.remove(name);
  return { ...outcome, wronglyHeld: !outcome.whole && isPlaced && meetsTopology };
}

test(
  'beside a stream of ordinary pods, a mixed gang ends whole or held, as the real scheduler would have it',
  async () => {
    const waiting = [...drawTrials(TRIALS, SEED).entries()];
    const results: (Awaited<ReturnType<typeof play>> & { index: number })[] = [];
    const player = async (): Promise<void> => {
      for (let next; (next = waiting.shift());) results.push({ index: next[0], ...(await play(next[1])) });
    };
    await Promise.all(Array.from({ length: AT_ONCE }, player));

    const whole = results.filter((each) => each.whole).length;
    const rolledBack = results.filter((each) => each.rolledBack);
    const wronglyHeld = results.filter((each) => each.wronglyHeld);
    process.stdout.write(
      `${TRIALS} gangs: ${whole} whole, ${TRIALS - whole} held, ${rolledBack.length} rolled back, ${wronglyHeld.length} wrongly held\n` +
        [...rolledBack, ...wronglyHeld].map((each) => `${JSON.stringify(each)}\n`).join(''),
    );
    expect(rolledBack.length).toBeLessThanOrEqual(Math.ceil(TRIALS / 100));
    expect(wronglyHeld.length).toBeLessThanOrEqual(Math.floor(TRIALS / 100));
    expect(Math.min(whole, TRIALS - whole)).toBeGreaterThanOrEqual(TRIALS / 5);
  },
  TRIAL_MS + TRIALS * 5_000,
);
