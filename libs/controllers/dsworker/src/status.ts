import { isDeleting } from '@tutti/kube';
import {
  blockedBy,
  type Cause,
  type ConditionUpdate,
  pending,
  Problem,
  type StatusFields,
} from '@tutti/runtime';
import type { Owner, Phase } from './api/kinds.ts';
import { rolloutLimits } from './api/schemas.ts';
import type { Template } from './server/revision.ts';
import type { Server } from './server/servers.ts';

/** The state of an object's pods, whether it owns them directly or through a Deployment. */
export interface Observed {
  live: number;
  ready: number;
  /** In place of `spec.replicas`, where fewer may run. */
  wanted?: number;
  /** Of the live ones. Absent when the spec cannot be read. */
  updated?: number;
  /** What it waits for in the ordinary course of things. It is not Ready meanwhile. */
  waiting?: Cause;
  /** Status fields and conditions that only this kind has. */
  fields?: Partial<StatusFields<Owner>>;
  conditions?: ConditionUpdate[];
}

interface StatusInput {
  owner: Owner;
  server: Server;
  /** Absent when the spec cannot be read. */
  template?: Template;
  observed: Observed;
  problem?: Cause;
}

interface Counts {
  noun: StatusInput['server']['noun'];
  wanted: number;
  live: number;
  ready: number;
  outdated: number;
  /** What a rollout under way may add and take. */
  surge: number;
  unavailable: number;
}

export function statusOf(input: StatusInput): { status: StatusFields<Owner>; conditions: ConditionUpdate[] } {
  const { owner, template, observed } = input;
  const counts = template && countsOf(template, observed);
  const readiness = readinessOf(input, counts);
  return {
    status: {
      ...observed.fields,
      phase: phaseOf(owner.status?.phase, readiness),
      controlPaused: owner.spec?.paused === true,
      replicas: observed.live,
      readyReplicas: observed.ready,
      updatedReplicas: observed.updated,
    },
    conditions: [
      readiness,
      ...(counts ? progressOf(counts) : unknownProgress()),
      ...(observed.conditions ?? []),
    ],
  };
}

function countsOf(
  { server, spec }: Template,
  { live, ready, updated = 0, wanted = spec.replicas }: Observed,
): Counts {
  const outdated = live - updated;
  const { maxSurge, maxUnavailable } = rolloutLimits(spec);
  const [surge, unavailable] = outdated > 0 ? [maxSurge, maxUnavailable] : [0, 0];
  return { noun: server.noun, wanted, live, ready, outdated, surge, unavailable };
}

function readinessOf(
  { owner, server, template, observed, problem }: StatusInput,
  counts: Counts | undefined,
): ConditionUpdate {
  if (problem) return blockedBy(problem);
  if (isDeleting(owner) || !counts)
    return pending(
      'Deleting',
      observed.waiting?.message ?? `Waiting for the ${server.noun.toLowerCase()} to stop`,
    );
  const waiting = template?.heldBy ?? observed.waiting;
  if (waiting)
    return waiting instanceof Problem ? blockedBy(waiting) : pending(waiting.reason, waiting.message);
  const { noun, wanted, live, ready, outdated } = counts;
  const message = `${noun}: ${ready} ready, ${wanted} wanted${outdated > 0 ? `, ${outdated} outdated` : ''}`;
  if (outdated === 0 && live === wanted && ready === wanted)
    return { type: 'Ready', status: true, reason: `${noun}Ready`, message };
  if (owner.spec?.paused) return pending('Paused', message);
  if (outdated > 0) return pending('Upgrading', message);
  return pending(live === wanted ? `${noun}NotReady` : 'Scaling', message);
}

function progressOf({ noun, wanted, live, ready, outdated, surge, unavailable }: Counts): ConditionUpdate[] {
  const least = wanted - unavailable;
  const scaling = live < least ? 'ScalingUp' : live > wanted + surge ? 'ScalingDown' : undefined;
  return [
    {
      type: 'Available',
      status: ready >= least,
      reason: ready >= least ? `Enough${noun}` : `TooFew${noun}`,
      message: `${noun}: ${ready} ready, ${wanted} wanted`,
    },
    {
      type: 'Scaling',
      status: scaling !== undefined,
      reason: scaling ?? 'AtSize',
      message: `Pods: ${live} present, ${wanted} wanted`,
    },
    {
      type: 'Upgrading',
      status: outdated > 0,
      reason: outdated > 0 ? 'PodsOutdated' : 'UpToDate',
      message: `Pods: ${live - outdated} up to date, ${outdated} outdated`,
    },
  ];
}

function unknownProgress(): ConditionUpdate[] {
  return ['Available', 'Scaling', 'Upgrading'].map((type) => ({
    type,
    status: undefined,
    reason: 'InvalidSpec',
    message: 'The spec cannot be read',
  }));
}

/** Scripts written for the upstream operator wait for Finished. */
function phaseOf(previous: Phase | undefined, readiness: ConditionUpdate): Phase {
  if (readiness.status) return 'Finished';
  if (readiness.reason === 'InvalidSpec') return 'Failed';
  return !previous || previous === 'Creating' ? 'Creating' : 'Running';
}
