import { type Draft, type Pod, Pods, sleep } from '@tutti/kube';
import { buildPod, ensureKueue, KUEUE_VERSION } from '@tutti/testing';
import { addGpuNodes, GPU, GROUP_LABEL } from '../gpu-cluster.ts';
import { inKueueGroup, Kueue } from '../kueue.ts';
import { PodWatch } from '../pod-watch.ts';
import { cpuMs } from '../process-use.ts';
import type { Row } from '../report.ts';
import type { Rig, Running } from '../rig.ts';
import { type ByRound, type Scenario, takeTurns, timed } from '../scenario.ts';
import { seconds } from '../statistics.ts';
import { inParallel, PodGroups, range } from '../workloads.ts';

const [GANGS, MEMBERS, NODES] = [200, 8, 500];
/** All of what the nodes have. The pods take four fifths of the GPUs. */
const QUOTA = { cpu: String(96 * NODES), memory: `${NODES}Ti`, [GPU]: String(8 * NODES) };
const RESOURCES = { requests: { cpu: '8', memory: '32Gi' }, limits: { [GPU]: '2' } };
const SETTLE_MS = 1500;

type Figures = Record<'boundMs' | 'cpuMs', number>;

interface Contender {
  start?: (namespace: string) => Promise<Running>;
  beforeMembers?: (namespace: string, gang: string) => Promise<unknown>;
  asMember?: (pod: Draft<Pod>, gang: string) => Draft<Pod>;
}

/** How much later the pods of many gangs have their nodes than the same pods would with no gate. */
export const gangStart: Scenario = async (rig, rounds) => {
  const build = await ensureKueue();
  if (!build) console.error('  Go is not on PATH, so Kueue cannot be built, and its row is left out');
  const kueue = build && (await Kueue.install(rig, build));
  const results = await takeTurns<string, Figures>(rig, rounds, {
    ungated: () => untilBound(rig, {}),
    tutti: () => untilBound(rig, asTutti(rig)),
    ...(kueue && {
      kueue: () =>
        untilBound(rig, {
          start: (namespace) => kueue.start(namespace, QUOTA),
          asMember: (pod, gang) => inKueueGroup(pod, gang, MEMBERS),
        }),
    }),
  });
  const row = (work: string, figure: keyof Figures, against: string, peer?: ByRound<Figures>): Row[] =>
    peer && results.tutti
      ? [
          {
            work,
            unit: 's',
            tutti: seconds(results.tutti[figure]),
            against,
            reference: seconds(peer[figure]),
          },
        ]
      : [];
  const work = `${GANGS} gangs of ${MEMBERS} on ${NODES} nodes, until all are bound`;
  return [
    ...row(work, 'boundMs', 'no gate', results.ungated).map((each) => ({ ...each, limit: 1.2 })),
    ...row(work, 'boundMs', `Kueue ${KUEUE_VERSION}`, results.kueue),
    ...row('CPU time for those gangs', 'cpuMs', `Kueue ${KUEUE_VERSION}`, results.kueue),
  ];
};

function asTutti(rig: Rig): Contender {
  return {
    start: () => rig.startTutti(),
    beforeMembers: (namespace, name) =>
      rig.client.create(PodGroups, { metadata: { namespace, name }, spec: { minMember: MEMBERS } }),
    asMember: ({ metadata, spec }, gang) => ({
      metadata: { ...metadata, labels: { [GROUP_LABEL]: gang } },
      spec: { ...spec, schedulingGates: [{ name: 'tutti.operator/gang' }] },
    }),
  };
}

async function untilBound(rig: Rig, { start, beforeMembers, asMember }: Contender): Promise<Figures> {
  const namespace = await rig.createNamespace();
  await addGpuNodes(rig, NODES);
  const [program] = await Promise.all([start?.(namespace), rig.startScheduler({ atDefaultRate: true })]);
  const bound = await PodWatch.open(rig.client, namespace, 'spec.nodeName!=');
  await sleep(SETTLE_MS);
  const createGang = async (n: number): Promise<void> => {
    const gang = `gang-${n}`;
    await beforeMembers?.(namespace, gang);
    for (const member of range(MEMBERS)) {
      const metadata = { namespace, name: `${gang}-${member}` };
      const pod = buildPod(metadata, { restartPolicy: 'Never' }, { resources: RESOURCES });
      await rig.client.createAnother(Pods, asMember?.(pod, gang) ?? pod);
    }
  };
  const cpuSoFar = (): number => (program ? cpuMs(program) : 0);
  const cpuBefore = cpuSoFar();
  const boundMs = await timed(() =>
    Promise.all([inParallel(range(GANGS), createGang), bound.reaches(GANGS * MEMBERS)]),
  );
  bound.close();
  return { boundMs, cpuMs: cpuSoFar() - cpuBefore };
}
