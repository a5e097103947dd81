// The writes to pods that a step asks for.
import type { Pod } from '@tutti/kube';
import { attempt, inParallel, Problem, type ReconcileContext } from '@tutti/runtime';
import { groupBy } from '../placement/collections.ts';
import { askForRetry } from '../placement/retry.ts';
import { preemptingPriorityOf } from '../preemption/priority.ts';
import { topologyOf } from './annotations.ts';
import { deleteMembers } from './delete-members.ts';
import { gangOf, gangsOf, type GroupState, isBound, liveOf } from './gang.ts';
import { isGated, removeGate } from './gate.ts';
import { nominate } from './nomination.ts';
import type { RoomCheck } from './room-check.ts';
import type { Step } from './step.ts';

/** Returns the first refusal. One kind of write that is refused holds up no other. */
export async function write(
  context: ReconcileContext,
  room: RoomCheck,
  state: GroupState,
  { record, nominations, withdraw = [], release = [], inTurns = false, retry, remove = [] }: Step,
): Promise<Problem | undefined> {
  const { client } = context;
  const { victims } = record ?? {};
  const released = new Set(release);
  const stillGated = liveOf(state).filter((pod) => isGated(pod) && !released.has(pod));
  const preemptor = {
    group: context.key,
    priority: preemptingPriorityOf(stillGated),
    isInherited: state.record.victims !== undefined,
  };
  const problems = [
    await attempt('remove a gate', () =>
      releaseAll(context, room, { ...state, record: record ?? {} }, release, inTurns),
    ),
    await attempt('delete a member', () => deleteMembers(client, remove)),
    victims && (await attempt('preempt a pod', async () => room.evictor?.evict(context, preemptor, victims))),
    await attempt('reserve a node', async () => {
      await nominate(client, withdraw);
      if (nominations !== 'unchanged') await nominate(client, stillGated, nominations);
    }),
    retry && (await attempt('have a member tried again', () => askForRetry(client, retry))),
  ];
  return problems.find(Boolean);
}

async function releaseAll(
  context: ReconcileContext,
  { queue, scaleUp }: RoomCheck,
  state: GroupState,
  pods: readonly Pod[],
  inTurns: boolean,
): Promise<void> {
  if (pods.length === 0) return;
  const { group, record } = state;
  const planned = pods.flatMap(({ metadata }) => record.members?.[metadata.uid] || []);
  if (planned.length > 0) await scaleUp?.vacate(context, new Set(planned));
  const gangs = [...gangsOf(state).started, gangOf(state, record.workloads ?? [])];
  const placements = new Map(
    gangs.flatMap(({ live }) => {
      const topology = topologyOf([group, ...live]);
      const placement = {
        members: live.filter((pod) => !isBound(pod)),
        bound: live.filter(isBound),
        topology: topology instanceof Problem ? undefined : topology,
      };
      return live.map((pod) => [pod, placement] as const);
    }),
  );
  const due = [...groupBy(pods, (pod) => placements.get(pod))].flatMap(([placement, members]) =>
    placement && inTurns ? queue.dueForRelease(members, placement) : members,
  );
  await inParallel(due, (pod) => {
    const placement = placements.get(pod);
    return removeGate(context.client, pod, placement && queue.nodeSelectorFor(pod, placement));
  });
}
