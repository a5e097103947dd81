import { type OwnerReference, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { buildPod, findCondition } from '@tutti/testing';
import { evictedTwice } from '../invariants.ts';
import { isGated, isLive, PodGroups, PriorityClasses } from '../kinds.ts';
import { type Plot, PLOT_KEY } from '../plot.ts';
import { isReady, recreate, type Scenario } from './scenario.ts';

const GROUP_LABEL = 'scheduling.x-k8s.io/pod-group';
const GATED = { schedulingGates: [{ name: 'tutti.operator/gang' }] };
/** Of each gang, and of the node: there is room for one gang. */
const SIZE = 3;
const URGENT_CLASS = { metadata: { name: 'urgent' }, value: 10 };
const URGENT = { priorityClassName: URGENT_CLASS.metadata.name, restartPolicy: 'Never' };
const gpus = (count: number): Record<string, string> => ({ 'nvidia.com/gpu': String(count) });

const membersOf = (plot: Plot, name: string): Pod[] =>
  plot.pods.filter(({ metadata }) => metadata.labels?.[GROUP_LABEL] === name);

const askGroup = (plot: Plot, name: string, minMember = SIZE): Promise<unknown> =>
  plot.apply(PodGroups, { metadata: { namespace: plot.id, name }, spec: { minMember } });

async function askMembers(
  plot: Plot,
  group: string,
  spec: Partial<PodSpec>,
  ownerReferences?: OwnerReference[],
): Promise<void> {
  for (let index = 0; index < SIZE; index++) {
    const name = `${group}-${index}`;
    if (plot.find(Pods, name)) continue;
    const pod = buildPod(
      { namespace: plot.id, name, labels: { [GROUP_LABEL]: group }, ownerReferences },
      { ...GATED, ...spec, nodeSelector: { [PLOT_KEY]: plot.id }, tolerations: [{ key: PLOT_KEY }] },
      { resources: { limits: gpus(1) } },
    );
    await plot.apply(Pods, pod);
  }
}

async function askGang(plot: Plot, group: string, spec: Partial<PodSpec> = URGENT): Promise<void> {
  await askGroup(plot, group);
  await askMembers(plot, group, spec);
}

/** A gang that no scheduler takes. Its group is deleted in the end, since its status changes as its backoff runs out. */
async function haveGangRolledBack(plot: Plot): Promise<void> {
  const name = 'unplaced';
  const wasRolledBack = (): boolean => {
    const status: { admission?: { requeues?: number } } = plot.find(PodGroups, name)?.status ?? {};
    return status.admission?.requeues !== undefined;
  };
  const spec = { minMember: SIZE, scheduleTimeoutSeconds: 1 };
  await plot.apply(PodGroups, { metadata: { namespace: plot.id, name }, spec });
  // Only pods with a controller are deleted, and this one makes none again.
  const { apiVersion = '', kind = '', metadata } = plot.find(PodGroups, name) ?? {};
  const owner = { apiVersion, kind, name, uid: metadata?.uid ?? '', controller: true };
  if (!wasRolledBack()) await askMembers(plot, name, { schedulerName: 'nobody' }, [owner]);
  await plot.until('the rollback', () => wasRolledBack() && membersOf(plot, name).every(isGated));
  await plot.delete(plot.find(PodGroups, name));
}

function hasCount(plot: Plot, group: string, field: 'running' | 'succeeded'): boolean {
  const status: Partial<Record<typeof field, number>> = plot.find(PodGroups, group)?.status ?? {};
  return status[field] === SIZE;
}

const runs = (plot: Plot, group: string): boolean =>
  isReady(plot.find(PodGroups, group)) && hasCount(plot, group, 'running');

export const podgroup: Scenario = {
  name: 'podgroup',
  prepare: (plot) =>
    Promise.all([
      plot.cluster.client.apply(PriorityClasses, URGENT_CLASS),
      plot.addNode('gpus', { capacity: gpus(SIZE) }),
      plot.plantPod('groupless', {}, { spec: GATED }),
      plot.plantPod('other-api', { 'pod-group.scheduling.sigs.k8s.io': 'first' }, { spec: GATED }),
    ]),
  steps: [
    {
      name: 'roll back',
      skipsVelero: true,
      maxPods: SIZE,
      act: haveGangRolledBack,
      isDone: (plot) => plot.objects.length === 0,
    },
    {
      name: 'admit',
      maxPods: 0,
      act: (plot) => askGang(plot, 'victim', {}),
      isDone: (plot) => runs(plot, 'victim'),
    },
    {
      name: 'preempt',
      maxPods: 0,
      act: (plot) => askGang(plot, 'first'),
      isDone: (plot) => runs(plot, 'first') && membersOf(plot, 'victim').length === 0,
    },
    {
      name: 'wait',
      maxPods: 0,
      act: (plot) => askGang(plot, 'second'),
      isDone: (plot) =>
        findCondition(plot.find(PodGroups, 'second'), 'Admitted')?.reason === 'WaitingForRoom',
    },
    {
      name: 'take turns',
      skipsVelero: true,
      maxPods: 0,
      act: (plot) => Promise.all(membersOf(plot, 'first').map((pod) => plot.cluster.nodes.succeed(pod))),
      isDone: (plot) => runs(plot, 'second') && hasCount(plot, 'first', 'succeeded'),
    },
    {
      name: 'delete',
      maxPods: 0,
      act: (plot) => Promise.all(plot.objects.map((object) => plot.delete(object))),
      isDone: (plot) => plot.objects.length === 0,
    },
  ],
  mischief: {
    during: 'wait',
    maxPods: 0,
    moves: [
      (plot, dice) => askGroup(plot, 'second', 1 + dice.below(2 * SIZE)),
      (plot, dice) => askGroup(plot, 'first', 1 + dice.below(2 * SIZE)),
      (plot) => plot.mayBeRefused(askGroup(plot, 'second', -1)),
      (plot, dice) => recreate(plot, plot.find(Pods, `second-${dice.below(SIZE)}`), () => Promise.resolve()),
      (plot, dice) =>
        recreate(plot, plot.find(Pods, `second-${dice.below(SIZE)}`), () => askGang(plot, 'second')),
      (plot) => recreate(plot, plot.find(PodGroups, 'second'), () => askGroup(plot, 'second')),
    ],
    repent: (plot) => Promise.all([askGroup(plot, 'first'), askGang(plot, 'second')]),
  },
  check: (plot) => {
    const released = plot.pods.filter((pod) => isLive(pod) && !isGated(pod)).length;
    return released > SIZE
      ? { invariant: 'gang half released', detail: `${released} pods are released into room for ${SIZE}` }
      : evictedTwice(plot);
  },
};
