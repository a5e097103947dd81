import { isDeleting, type Pod } from '@tutti/kube';
import {
  blockedBy,
  type ConditionUpdate,
  isPodLive,
  isPodReady,
  type Problem,
  type StatusFields,
} from '@tutti/runtime';
import type { Phase } from '../common/api.ts';
import type { DSWorker } from './kind.ts';
import { selectorOf } from './membership.ts';
import { isCurrent, type Template } from './revision.ts';

export interface Observed {
  worker: DSWorker;
  /** Absent when the spec cannot be read. */
  template?: Template;
  pods: readonly Pod[];
  problem?: Pick<Problem, 'reason' | 'message'>;
}

export interface Report {
  fields: StatusFields<DSWorker>;
  conditions: ConditionUpdate[];
}

interface Counts {
  wanted: number;
  live: number;
  ready: number;
  outdated: number;
}

export function reportOf(observed: Observed): Report {
  const { worker, template, pods } = observed;
  const live = pods.filter(isPodLive);
  const ready = live.filter(isPodReady);
  const updated = template && live.filter((pod) => isCurrent(template, pod)).length;
  const counts = template && {
    wanted: template.spec.replicas,
    live: live.length,
    ready: ready.length,
    outdated: live.length - (updated ?? 0),
  };
  const readiness = readinessOf(observed, counts);
  return {
    fields: {
      phase: phaseOf(worker.status?.phase, readiness),
      controlPaused: worker.spec?.paused === true,
      selector: selectorOf(worker.metadata.name),
      replicas: live.length,
      readyReplicas: ready.length,
      updatedReplicas: updated,
      members: { ready: namesOf(ready), unready: namesOf(live.filter((pod) => !isPodReady(pod))) },
    },
    conditions: [readiness, ...(counts ? progressOf(counts) : unknownProgress())],
  };
}

function readinessOf({ worker, problem }: Observed, counts: Counts | undefined): ConditionUpdate {
  const unready = (reason: string, message: string): ConditionUpdate => ({
    type: 'Ready',
    status: false,
    reason,
    message,
  });
  if (problem) return blockedBy(problem);
  if (isDeleting(worker) || !counts) return unready('Deleting', 'Waiting for the workers to stop');
  const { wanted, live, ready, outdated } = counts;
  const message = summaryOf(counts);
  if (outdated === 0 && live === wanted && ready === wanted)
    return { type: 'Ready', status: true, reason: 'WorkersReady', message };
  if (worker.spec?.paused) return unready('Paused', message);
  if (outdated > 0) return unready('Upgrading', message);
  return unready(live === wanted ? 'WorkersNotReady' : 'Scaling', message);
}

function summaryOf({ wanted, ready, outdated }: Counts): string {
  return `Workers: ${ready} ready, ${wanted} wanted${outdated > 0 ? `, ${outdated} outdated` : ''}`;
}

function progressOf(counts: Counts): ConditionUpdate[] {
  const { wanted, live, ready, outdated } = counts;
  const surge = outdated > 0 ? 1 : 0;
  const scaling = live < wanted ? 'ScalingUp' : live > wanted + surge ? 'ScalingDown' : undefined;
  return [
    {
      type: 'Available',
      status: ready >= wanted,
      reason: ready >= wanted ? 'EnoughWorkers' : 'TooFewWorkers',
      message: `Workers: ${ready} ready, ${wanted} wanted`,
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

function namesOf(pods: readonly Pod[]): string[] {
  return pods.map(({ metadata }) => metadata.name).sort();
}
