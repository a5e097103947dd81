import type { Pod } from '@tutti/kube';

export const NODE_ADDRESS = '127.0.0.1';

/** The state that all of a simulated pod's containers share. */
export type Containers =
  | { state: 'waiting'; reason: string }
  | { state: 'running'; ready: boolean }
  | { state: 'restarting'; exitCode: number; message?: string }
  | { state: 'ended'; exitCode: number; reason?: string; message?: string };

export interface PodFacts {
  containers: Containers;
  ip: string;
  restarts: number;
  startTime: string;
  now: string;
}

type Status = NonNullable<Pod['status']>;
type ContainerState = NonNullable<NonNullable<Status['containerStatuses']>[number]['state']>;

/** The status that a kubelet would report. */
export function podStatus(pod: Pod, facts: PodFacts): Status {
  const { containers, ip, restarts, startTime, now } = facts;
  const ready = containers.state === 'running' && containers.ready;
  const phase = phaseOf(containers);
  const notReady = { Succeeded: 'PodCompleted', Failed: 'PodFailed' }[phase] ?? 'ContainersNotReady';

  const condition = (type: string, holds: boolean): NonNullable<Status['conditions']>[number] => {
    const status = holds ? 'True' : 'False';
    const previous = pod.status?.conditions?.find((other) => other.type === type && other.status === status);
    return {
      type,
      status,
      reason: holds ? '' : notReady,
      lastTransitionTime: previous?.lastTransitionTime ?? now,
    };
  };

  return {
    phase,
    ...(containers.state === 'ended' && { reason: containers.reason, message: containers.message }),
    startTime,
    hostIP: NODE_ADDRESS,
    hostIPs: [{ ip: NODE_ADDRESS }],
    podIP: ip,
    podIPs: [{ ip }],
    conditions: [
      condition('PodScheduled', true),
      condition('Initialized', true),
      condition('ContainersReady', ready),
      condition('Ready', ready),
    ],
    containerStatuses: pod.spec.containers.map(({ name, image = '' }) => ({
      name,
      image,
      imageID: '',
      ready,
      started: containers.state === 'running',
      restartCount: restarts,
      state: containerState(facts),
      ...(containers.state === 'restarting' && {
        lastState: terminated(containers.exitCode, facts, containers.message),
      }),
    })),
  };
}

function phaseOf(containers: Containers): string {
  if (containers.state === 'waiting') return 'Pending';
  if (containers.state !== 'ended') return 'Running';
  return containers.exitCode === 0 ? 'Succeeded' : 'Failed';
}

function containerState(facts: PodFacts): ContainerState {
  const { containers } = facts;
  switch (containers.state) {
    case 'waiting':
      return { waiting: { reason: containers.reason } };
    case 'running':
      return { running: { startedAt: facts.startTime } };
    case 'restarting':
      return { waiting: { reason: 'CrashLoopBackOff' } };
    case 'ended':
      return terminated(containers.exitCode, facts);
  }
}

function terminated(exitCode: number, { startTime, now }: PodFacts, message?: string): ContainerState {
  const reason = exitCode === 0 ? 'Completed' : 'Error';
  return { terminated: { exitCode, reason, message, startedAt: startTime, finishedAt: now } };
}
