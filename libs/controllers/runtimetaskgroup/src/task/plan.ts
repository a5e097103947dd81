import { isForAgent } from '@tutti/agent';
import { formatTime, isDeleting, type Node } from '@tutti/kube';
import { type Cache, type ConditionUpdate, hashOf, Problem, readSpec } from '@tutti/runtime';
import type { ExecutionMode } from '../api/common.ts';
import { RuntimeTasks, type Task, type TaskAttempt, type TaskSpec, type TaskStatus } from '../api/task.ts';
import { changesNode, type Command, forbiddenAmong, nameOf, timeoutOf } from '../family/commands.ts';
import { hasError, phaseOf } from '../family/lifecycle.ts';
import { checkSignature, withoutZeroValues } from '../family/signature.ts';
import { ageHold, clearanceOf, type Hold, type Lineage, stepHold, windowHold } from './clearance.ts';
import { locksFor } from './locks.ts';
import {
  agentStanding,
  giveUpOnAgent,
  hasBegun,
  type Move,
  recover,
  settle,
  type Standing,
  type TaskEvent,
  titleOf,
} from './progress.ts';

/** An agent that runs takes an attempt at once. */
const CLAIM_MS = 30_000;
/** The errors that follow from the spec alone, and end when it is mended. */
const SPEC_ERRORS = ['InvalidState', 'IndexOutOfRange'];

export interface AgentState {
  /** Absent while there is no agent to be had, which `hold` explains. */
  installedAt?: string;
  /** Why the task's agent is not running. */
  hold?: Hold;
}

export interface TaskObservation extends Lineage {
  node?: Node;
  nodes: Pick<Cache<Node>, 'get'>;
  agent: AgentState;
  allowedCommands: readonly string[];
  lockHold(this: void, locks: readonly string[]): Hold | undefined;
  /** Of a command that the manager runs itself. */
  standing?: Standing;
  /** For an attempt, should one be made. */
  newId: string;
  now: Date;
}

export interface TaskPlan {
  status: TaskStatus;
  ready: ConditionUpdate;
  event?: TaskEvent;
  /** The status holds a new attempt. */
  issues: boolean;
  wantsAgent: boolean;
  requeueAfterMs?: number;
}

type Step = Pick<TaskPlan, 'status'> & Partial<Pick<TaskPlan, 'issues' | 'wantsAgent'>> & { hold: Hold };

/** One move at most: the end of an attempt, a recovery, or a new attempt. Its write brings on the next. */
export function planTask(observation: TaskObservation): TaskPlan {
  const { task } = observation;
  const spec = checkedSpec(task);
  const total = Array.isArray(task.spec?.commands) ? task.spec.commands.length : 0;
  const { conditions, observedGeneration, ...stored } = task.status ?? {};
  const start = SPEC_ERRORS.includes(stored.errorReason ?? '')
    ? { ...stored, errorReason: undefined, errorMessage: undefined }
    : stored;
  // An attempt's success must not complete a list that was cut short meanwhile.
  const move = moveOf(observation, start, spec, spec instanceof Problem ? Infinity : total);
  const {
    status,
    hold,
    issues = false,
    wantsAgent = false,
  } = stepOf(observation, move?.status ?? start, spec, !move);

  const isDone = status.completionTime !== undefined;
  const completed: TaskStatus = {
    ...status,
    paused: (hold.pauses && !isDone) || undefined,
    commandProgress: status.currentCommand ? `${status.currentCommand}/${total}` : undefined,
    ...(isDone && { locks: undefined, attempt: undefined, errorReason: undefined, errorMessage: undefined }),
  };
  const { reason, message, warn, requeueAfterMs } = hold;
  return {
    status: { ...completed, phase: phaseOf({ ...task, status: completed }) },
    ready: { type: 'Ready', status: isDone, reason, message, warn },
    event: move?.event,
    issues,
    wantsAgent,
    requeueAfterMs,
  };
}

function signatureOf({ commands }: TaskSpec): string {
  return hashOf(withoutZeroValues(commands));
}

function checkedSpec(task: Task): TaskSpec | Problem {
  const spec = readSpec(RuntimeTasks, task);
  if (spec instanceof Problem) return spec;
  if (!spec.nodeName) return new Problem('InvalidSpec', 'spec.nodeName: it must name a node');
  return checkSignature(task.status?.signature, signatureOf(spec)) ?? spec;
}

function standingOf(
  { standing, node, now }: TaskObservation,
  status: TaskStatus,
  attempt: TaskAttempt,
): Standing | undefined {
  if (isForAgent(attempt)) return status.report && agentStanding(attempt, status.report, node, now);
  return standing ?? { waiting: { reason: 'Running', message: `${titleOf(attempt)} is running` } };
}

function moveOf(
  observation: TaskObservation,
  status: TaskStatus,
  spec: TaskSpec | Problem,
  total: number,
): Move | undefined {
  const { task, node, now } = observation;
  const { attempt } = status;
  if (status.completionTime) return undefined;
  if (attempt && hasBegun(status)) {
    const standing = standingOf(observation, status, attempt);
    const canSettle =
      standing &&
      'result' in standing &&
      (standing.result !== 'Succeeded' || !(spec instanceof Problem) || isDeleting(task));
    // A node that has left is reported as such, and fails nothing.
    if (canSettle && (node ?? standing.result === 'Succeeded'))
      return settle(status, attempt, standing, total, now);
    if (!standing && node && !hasError({ status })) return giveUpOnAgent(status, attempt);
  }
  if (spec instanceof Problem || !spec.recoveryMode || !hasError({ status }) || isDeleting(task))
    return undefined;
  const failed = spec.commands[(status.currentCommand ?? 1) - 1];
  return recover(
    status,
    spec.recoveryMode === 'SkipFailedCommand',
    failed ? nameOf(failed) : 'none',
    total,
    now,
  );
}

function stepOf(
  observation: TaskObservation,
  status: TaskStatus,
  spec: TaskSpec | Problem,
  mayIssue: boolean,
): Step {
  const { task, node, now } = observation;
  const { attempt } = status;
  if (status.completionTime) {
    const message = status.history?.at(-1)?.dryRun ? 'The dry run succeeded' : 'The task succeeded';
    return { status, hold: { reason: 'Succeeded', message } };
  }
  // A node that is half changed stays locked. Any other task is in nobody's way while it stands still.
  const keepsLocks =
    status.history?.every(({ dryRun }) => !dryRun) && (spec instanceof Problem || changesNode(spec.commands));
  const resting = { ...status, locks: keepsLocks ? status.locks : undefined };

  if (hasError({ status })) {
    const number = status.currentCommand ?? 1;
    const cause = [status.errorReason, status.errorMessage].filter(Boolean).join(': ');
    const remedy = spec instanceof Problem ? spec.message : 'Set spec.recoveryMode to go on';
    const message = `Command ${number} failed: ${cause}. ${remedy}`;
    const mayReport = attempt !== undefined && node !== undefined && !isDeleting(task);
    return {
      status: attempt ? status : resting,
      hold: { reason: 'CommandFailed', message },
      wantsAgent: mayReport,
    };
  }
  if (!node && !(spec instanceof Problem && !attempt)) {
    const message = `Node ${task.spec?.nodeName ?? ''} ${status.startTime ? 'has left the cluster' : 'does not exist'}`;
    const open = hasBegun(status) ? attempt : undefined;
    const hold = { reason: 'NodeNotFound', message, warn: true, pauses: status.startTime !== undefined };
    return { status: { ...status, attempt: open }, hold };
  }
  if (attempt && hasBegun(status)) {
    const begun = { ...attempt, startTime: attempt.startTime ?? formatTime(now) };
    const standing = standingOf(observation, status, begun);
    if (standing && 'waiting' in standing) {
      const hold = { ...standing.waiting, requeueAfterMs: standing.requeueAfterMs };
      const wantsAgent =
        isForAgent(attempt) ||
        (!(spec instanceof Problem) && needsAgent(spec.commands.slice(attempt.number)));
      return { status: { ...status, attempt: begun }, hold, wantsAgent };
    }
    // It has succeeded, and is put on record once the spec is as it was.
    if (spec instanceof Problem) return { status, hold: { ...causeOf(spec), pauses: true } };
  }

  const withdrawn = { ...resting, attempt: undefined };
  const failWith = (errorReason: string, problem: Problem): Step => ({
    status: { ...withdrawn, errorReason, errorMessage: problem.message },
    hold: causeOf(problem),
  });
  if (spec instanceof Problem) return failWith('InvalidState', spec);
  const number = status.currentCommand ?? 1;
  const command = spec.commands[number - 1];
  if (!command || !node) {
    const message = `The task is at command ${number}, and has only ${spec.commands.length}`;
    return failWith('IndexOutOfRange', new Problem('InvalidSpec', message));
  }

  const cleared = clear(observation, status, spec, node, command);
  if ('reason' in cleared) return { status: withdrawn, hold: cleared };
  const { mode, locks } = cleared;
  const wantsAgent = needsAgent(spec.commands.slice(number - 1));
  if (wantsAgent && observation.agent.hold)
    return { status: { ...status, attempt: undefined }, hold: observation.agent.hold, wantsAgent };
  if (attempt) return { status, hold: unclaimed(attempt, now), wantsAgent };

  const name = nameOf(command);
  const next: TaskAttempt = {
    id: observation.newId,
    number,
    command: name,
    arguments: command[name],
    dryRun: mode === 'DryRun' || undefined,
    timeoutSeconds: timeoutOf(command),
    issueTime: formatTime(now),
    startTime: isForAgent({ command: name }) ? undefined : formatTime(now),
  };
  // A mode that is still set would answer this attempt's failure too.
  if (!mayIssue || spec.recoveryMode) return { status, hold: unclaimed(next, now), wantsAgent };
  const started = {
    startTime: status.startTime ?? formatTime(now),
    signature: signatureOf(spec),
    currentCommand: number,
    locks,
  };
  return {
    status: { ...status, ...started, attempt: next, report: undefined },
    hold: unclaimed(next, now),
    issues: true,
    wantsAgent,
  };
}

/** What stands between the task and its next command, apart from the agent's pod. */
function clear(
  observation: TaskObservation,
  status: TaskStatus,
  { commands }: TaskSpec,
  node: Node,
  command: Command,
): Hold | { mode: ExecutionMode; locks: string[] } {
  const { task, agent, allowedCommands, now } = observation;
  const number = status.currentCommand ?? 1;
  const mode = clearanceOf(observation);
  if (typeof mode !== 'string') return mode;
  if (agent.installedAt === undefined) {
    const hold = agent.hold ?? { reason: 'NoAgent', message: 'The agent is not installed' };
    return { ...hold, pauses: status.startTime !== undefined };
  }
  const forbidden = forbiddenAmong(commands.slice(number - 1), allowedCommands);
  const locks = locksFor(node, commands, mode, observation.nodes);
  const isUntouched = !status.history && !hasBegun(status) && number === 1;
  return (
    (forbidden && { ...forbidden, warn: true, pauses: status.startTime !== undefined }) ??
    ageHold(observation, agent.installedAt) ??
    (mode === 'Controlled' ? stepHold(task, number, nameOf(command)) : undefined) ??
    (isUntouched && mode !== 'DryRun' ? windowHold(observation, now) : undefined) ??
    observation.lockHold(locks) ?? { mode, locks }
  );
}

function needsAgent(commands: readonly Command[]): boolean {
  return commands.some((command) => isForAgent({ command: nameOf(command) }));
}

function unclaimed(attempt: TaskAttempt, now: Date): Hold {
  const left = Date.parse(attempt.issueTime) + CLAIM_MS - now.getTime();
  if (left > 0) return { reason: 'Running', message: `${titleOf(attempt)} is running`, requeueAfterMs: left };
  const message = `${titleOf(attempt)} has not been taken by the agent, whose pod runs. Its log may say why`;
  return { reason: 'AgentUnresponsive', message, warn: true };
}

function causeOf({ reason, message }: Problem): Hold {
  return { reason, message, warn: true };
}
