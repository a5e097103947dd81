import { formatTime, type Pod } from '@tutti/kube';
import { Problem, REVISION_KEY } from '@tutti/runtime';
import { HOOK_MARKER } from '../../src/engine/in-pod/pre-stop.ts';
import type { WorkerGroup } from '../../src/engine/model.ts';
import type { Activity } from '../../src/engine/scheduler/activity.ts';
import type { Order } from '../../src/engine/scheduler/orders.ts';
import type { RetireCalls } from '../../src/engine/scheduler/session.ts';
import { type GroupState, planGroup } from '../../src/engine/workers/plan.ts';
import type { SchedulerView } from '../../src/engine/workers/removal.ts';

const HOOKED = [{ name: 'worker', lifecycle: { preStop: { exec: { command: [HOOK_MARKER] } } } }];

const IDLE: Activity = { rank: 0, isIdle: true, closing: 'none', hasFinished: false };
export const BUSY = { isIdle: false };
export const CLOSED = { closing: 'all', hasFinished: true } as const;
export const FINISHING = { closing: 'all', isIdle: false } as const;
export const IN_SHUFFLE = { isIdle: false, neededFor: 'shuffle' } as const;

export const NOW = Date.parse('2030-01-01T00:00:00Z');
export const ago = (seconds: number): string => formatTime(new Date(NOW - seconds * 1000));

/** By default a Ready, joined pod of the present template. */
export interface Worker {
  phase?: 'Pending' | 'Running' | 'Succeeded' | 'Failed';
  unready?: boolean;
  unjoined?: boolean;
  old?: boolean;
  /** Its worker container has exited with 0, and another runs. */
  exited?: boolean;
  readyFor?: number;
  displaced?: boolean;
  doomed?: boolean;
  hooked?: boolean;
  /** By default it is idle and has not been closed. */
  does?: Partial<Activity>;
  /** Seconds since its retirement was stored. */
  chosen?: number;
  /** Seconds left of its grace period. */
  grace?: number;
  /** Seconds since it was deleted, if its grace period is not 30 s. */
  deletedFor?: number;
}

export interface Scene {
  replicas: number;
  pods: Record<string, Worker>;
  scheduler?: 'absent' | 'unreachable';
  unmatched?: number;
  calls?: RetireCalls;
  force?: number;
}

function podOf(
  name: string,
  { phase = 'Running', unready, old, grace, deletedFor, exited, hooked, readyFor = 0 }: Worker,
): Pod {
  const ready = phase === 'Running' && !unready;
  return {
    metadata: {
      name,
      uid: name,
      creationTimestamp: ago(3600),
      deletionTimestamp: grace === undefined ? undefined : ago(-grace),
      deletionGracePeriodSeconds: deletedFor && grace! + deletedFor,
      labels: { [REVISION_KEY]: old ? 'old' : 'new' },
    },
    spec: { containers: hooked ? HOOKED : [], nodeName: 'node' },
    status: {
      phase,
      conditions: [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: ago(readyFor) }],
      containerStatuses: exited ? [{ name: 'worker', state: { terminated: { exitCode: 0 } } }] : [],
    },
  } as unknown as Pod;
}

export const isJoined = ({ phase = 'Running', unjoined }: Worker): boolean =>
  phase === 'Running' && !unjoined;

export function stateOf({ replicas, pods, scheduler, unmatched = 0, calls = {}, force }: Scene): GroupState {
  const entries = Object.entries(pods);
  const addresses = new Map(
    entries.filter(([, pod]) => isJoined(pod)).map(([name]) => [name, [`tcp://${name}`]]),
  );
  const activity = new Map([...addresses.keys()].map((name) => [name, { ...IDLE, ...pods[name]!.does }]));
  const views: Record<string, SchedulerView> = {
    absent: { state: 'absent' },
    unreachable: { state: 'unreachable', problem: new Problem('SchedulerUnreachable', '') },
    answering: { state: 'answering', workers: { addresses, unmatched }, activity, calls },
  };
  const retiring = entries.flatMap(([id, { chosen }]) =>
    chosen === undefined ? [] : [{ id, time: ago(chosen) }],
  );
  return {
    group: {
      replicas,
      retiring,
      container: 'worker',
      forceRemovalAfterSeconds: force,
    } as unknown as WorkerGroup,
    pods: entries.map(([name, pod]) => podOf(name, pod)),
    isCurrent: ({ metadata }) => metadata.labels?.[REVISION_KEY] === 'new',
    isDisplaced: ({ metadata }) => pods[metadata.name]?.displaced ?? false,
    isDoomed: ({ metadata }) => pods[metadata.name]?.doomed ?? false,
    scheduler: views[scheduler ?? 'answering']!,
    now: NOW,
  };
}

export const NOTHING = {
  create: 0,
  drop: '',
  force: '',
  orders: '',
  retiring: '',
  warning: '',
  polls: false,
};

export function outcomeOf(scene: Scene): typeof NOTHING {
  const { create, drop, force, orders, report } = planGroup(stateOf(scene));
  const names = (pods: Pod[]): string => pods.map(({ metadata }) => metadata.name).join('');
  return {
    create,
    drop: names(drop),
    force: names(force),
    orders: [...orders].map(([uid, { step }]) => `${step} ${uid}`).join(', '),
    retiring: report.retiring.map(({ id }) => id).join(''),
    warning: report.warning?.reason ?? '',
    polls: report.requeueAfterMs !== undefined,
  };
}

/** A call about pod a has just ended. */
export const asked = (step: Order['step'], problem?: Problem): RetireCalls => ({
  last: {
    pods: new Map([['a', step]]),
    startedAt: NOW - 200,
    endedAt: NOW - 100,
    retryAt: NOW + 3000,
    problem,
    refused: problem && new Set('a'),
  },
});
export const refused = asked('close', new Problem('RetirementRefused', ''));
