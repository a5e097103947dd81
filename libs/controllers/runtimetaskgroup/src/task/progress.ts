import { isForAgent, type Outcome } from '@tutti/agent';
import { formatTime, type Node } from '@tutti/kube';
import { type Cause, clipMessage, findCondition } from '@tutti/runtime';
import type { TaskAttempt, TaskStatus } from '../api/task.ts';

const MAX_HISTORY = 20;
/** Past a command's deadline, its agent gets this long to stop it and to report. */
const REPORT_MS = 60_000;

/** The error of an attempt that is still open, so that a late report can settle it. */
const AGENT_LOST = 'AgentLost';

export interface TaskEvent extends Cause {
  warn?: boolean;
}

export interface Move {
  status: TaskStatus;
  event: TaskEvent;
}

/** How an attempt that has begun stands. */
export type Standing = Outcome | { waiting: Cause; requeueAfterMs?: number };

export function titleOf({ number, command }: Pick<TaskAttempt, 'number' | 'command'>): string {
  return `Command ${number} (${command})`;
}

export function hasBegun({ attempt, report }: TaskStatus): boolean {
  return attempt !== undefined && (!isForAgent(attempt) || report?.attempt === attempt.id);
}

export function msLeft({ startTime, timeoutSeconds }: TaskAttempt, now: Date): number {
  // The stored time is rounded down to the second.
  return (startTime ? Date.parse(startTime) + 1000 - now.getTime() : 0) + timeoutSeconds * 1000;
}

/** Of an attempt that an agent has claimed. Undefined once the agent has been silent for too long. */
export function agentStanding(
  attempt: TaskAttempt,
  { result, message, output }: NonNullable<TaskStatus['report']>,
  node: Node | undefined,
  now: Date,
): Standing | undefined {
  const left = msLeft(attempt, now);
  if (!result) {
    const waiting = { reason: 'Running', message: `${titleOf(attempt)} is running` };
    return left + REPORT_MS > 0 ? { waiting, requeueAfterMs: left + REPORT_MS } : undefined;
  }
  const swapsKubelet = attempt.command === 'upgradeKubeletAndKubeactl' && !attempt.dryRun;
  const wanted = `v${String(attempt.arguments?.kubernetesVersion).replace(/^v/, '')}`;
  const running = node?.status?.nodeInfo?.kubeletVersion ?? 'no known version';
  const isReady = findCondition(node?.status?.conditions, 'Ready')?.status === 'True';
  // A build may add its own mark after a plus.
  const isThere = isReady && running.split('+')[0] === wanted.split('+')[0];
  if (result !== 'Succeeded' || !swapsKubelet || isThere) return { result, message, output };

  const gap = `The node is ${isReady ? 'Ready' : 'not Ready'} at ${running}, and should be Ready at ${wanted}`;
  return left > 0
    ? { waiting: { reason: 'WaitingForKubelet', message: gap }, requeueAfterMs: left }
    : { result: 'DeadlineExceeded', message: gap, output };
}

/** Puts the end of the open attempt on record. */
export function settle(
  status: TaskStatus,
  attempt: TaskAttempt,
  outcome: Outcome,
  total: number,
  now: Date,
): Move {
  const { result, message = 'no reason was given' } = outcome;
  const closed = remember(status, attempt, outcome, now);
  if (result === 'Succeeded') {
    const event = {
      reason: 'CommandCompleted',
      message: `${titleOf(attempt)}: ${outcome.message ?? 'done'}`,
    };
    return { status: advance(closed, attempt.number, total, now), event };
  }
  return {
    status: {
      ...closed,
      errorReason: result === 'Failed' ? 'ExecutionError' : result,
      errorMessage: clipMessage(message),
    },
    event: { reason: 'CommandError', message: `${titleOf(attempt)}: ${message}`, warn: true },
  };
}

export function giveUpOnAgent(status: TaskStatus, attempt: TaskAttempt): Move {
  const errorMessage =
    'The agent has reported no result by the deadline. The command may have run, or still be running';
  return {
    status: { ...status, errorReason: AGENT_LOST, errorMessage },
    event: { reason: 'CommandError', message: `${titleOf(attempt)}: ${errorMessage}`, warn: true },
  };
}

export function recover(status: TaskStatus, skips: boolean, command: string, total: number, now: Date): Move {
  const which = { number: status.currentCommand ?? 1, command };
  if (!skips) {
    const event = { reason: 'TaskErrorRetry', message: `${titleOf(which)} will run again` };
    // One that is still open may have changed the node, which only the history will show from now on.
    const { attempt, errorMessage: message } = status;
    const closed = attempt ? remember(status, attempt, { result: 'Interrupted', message }, now) : status;
    return { status: { ...closed, errorReason: undefined, errorMessage: undefined }, event };
  }
  return {
    status: advance(remember(status, which, { result: 'Skipped' }, now), which.number, total, now),
    event: { reason: 'TaskErrorSkip', message: `${titleOf(which)} was skipped` },
  };
}

function remember(
  status: TaskStatus,
  { number, command, dryRun, startTime }: Pick<TaskAttempt, 'number' | 'command' | 'dryRun' | 'startTime'>,
  { result, message, output }: Omit<Outcome, 'result'> & { result: string },
  now: Date,
): TaskStatus {
  const past = {
    ...{ number, command, dryRun, startTime, endTime: formatTime(now), result, output },
    message: message && clipMessage(message),
  };
  const history = [...(status.history ?? []), past].slice(-MAX_HISTORY);
  return {
    ...status,
    history,
    attempt: undefined,
    report: undefined,
    errorReason: undefined,
    errorMessage: undefined,
  };
}

function advance(status: TaskStatus, number: number, total: number, now: Date): TaskStatus {
  return number < total
    ? { ...status, currentCommand: number + 1 }
    : { ...status, completionTime: formatTime(now) };
}
