export interface Member {
  /** Made from the present template. */
  current: boolean;
  /** Doing its work, so that removing it costs capacity. */
  available: boolean;
}

export interface PodSetState<M extends Member> {
  replicas: number;
  /** The pods that are staying so far, those best removed first. */
  members: readonly M[];
  /** Pods already on their way out. They hold back a rollout, and nothing else. */
  leaving?: number;
  maxSurge?: number;
  maxUnavailable?: number;
}

export interface PodSetPlan<M> {
  create: number;
  remove: M[];
}

/**
 * The next step in scaling and rolling a set of pods. Unavailable pods go before working ones, and a
 * working pod goes only if `replicas - maxUnavailable` others work. By default, a new pod comes first.
 */
export function planPodSet<M extends Member>(state: PodSetState<M>): PodSetPlan<M> {
  const { replicas, members, leaving = 0, maxSurge = 1, maxUnavailable = 0 } = state;
  const select = (current: boolean, available: boolean): M[] =>
    members.filter((member) => member.current === current && member.available === available);
  const [serving, starting, oldServing] = [select(true, true), select(true, false), select(false, true)];

  const keepServing = Math.min(serving.length, replicas);
  const keepOld = Math.min(oldServing.length, Math.max(replicas - maxUnavailable - keepServing, 0));
  // While old pods remain, new ones share what the surge leaves.
  const room = Math.min(replicas, replicas + maxSurge - keepOld) - keepServing;
  const keepStarting = Math.min(starting.length, room);
  const surplus = (group: M[], keep: number): M[] => group.slice(0, group.length - keep);

  const remove = [
    ...select(false, false),
    ...surplus(starting, keepStarting),
    ...surplus(oldServing, keepOld),
    ...surplus(serving, keepServing),
  ];
  // A working pod may take long to leave. Until it has, the rollout waits, but lost capacity is made up.
  const lingering = keepOld > 0 ? leaving + oldServing.length - keepOld : 0;
  const shortfall = replicas - keepOld - keepServing - keepStarting;
  const withinSurge = replicas + maxSurge - keepOld - keepServing - keepStarting - lingering;
  return { create: Math.max(Math.min(room - keepStarting, Math.max(withinSurge, shortfall)), 0), remove };
}
