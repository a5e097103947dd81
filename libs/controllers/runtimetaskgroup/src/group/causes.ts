import { type Cause, listOf } from '@tutti/runtime';
import type { NodeRecord } from '../api/group.ts';
import type { Task } from '../api/task.ts';

const MAX_QUOTED_ERROR = 300;

export function titleOf({ metadata, spec }: Task): string {
  return `Task ${metadata.name} on node ${spec?.nodeName ?? '(none)'}`;
}

function commandOf({ spec, status }: Task): string {
  const number = status?.currentCommand;
  if (!number) return '';
  const stored: Partial<Task['spec']> = spec;
  const [name] = Object.keys(stored?.commands?.[number - 1] ?? {});
  return ` at command ${number}${name ? ` (${name})` : ''}`;
}

function errorOf({ status }: Task): string {
  const characters = Array.from([status?.errorReason, status?.errorMessage].filter(Boolean).join(': '));
  return characters.slice(0, MAX_QUOTED_ERROR).join('') + (characters.length > MAX_QUOTED_ERROR ? '...' : '');
}

const invalidTask = (message: string): Cause => ({ reason: 'InvalidTask', message });

export const causes = {
  failed: (task: Task): Cause => ({
    reason: 'TaskFailed',
    message: `${titleOf(task)} failed${commandOf(task)}: ${errorOf(task)}. Set its spec.recoveryMode to go on`,
  }),
  unselectedNode: (task: Task): Cause =>
    invalidTask(`${titleOf(task)} matches the selector, but that node is not one of the group's`),
  duplicates: (tasks: Task[]): Cause =>
    invalidTask(
      `Node ${tasks[0]?.spec?.nodeName ?? ''} has more than one task: ` +
        listOf(tasks.map(({ metadata }) => metadata.name).sort()),
    ),
  alreadyDone: (task: Task): Cause => invalidTask(`${titleOf(task)} would repeat work that has succeeded`),
  otherMode: (task: Task, theirs: string | undefined, ours: string): Cause =>
    invalidTask(`${titleOf(task)} has the execution mode ${theirs ?? '(unknown)'}, and the group ${ours}`),
  otherCommands: (task: Task): Cause => invalidTask(`${titleOf(task)} has other commands than the template`),
  released: (task: Task): Cause => ({
    reason: 'TaskReleased',
    message:
      `${titleOf(task)} has left the group unfinished, and no second task is made while it exists. ` +
      'Restore its labels to go on',
  }),
  taskLost: ({ task = '', node }: NodeRecord): Cause => ({
    reason: 'TaskLost',
    message:
      `Task ${task} on node ${node} was deleted unfinished and may have run, so it is not made again. ` +
      'To repeat it, create an equal task yourself',
  }),
  commandRunning: (tasks: Task[]): Cause => ({
    reason: 'WaitingForCommand',
    message:
      `Deletion waits for a running command: ${listOf(tasks.map(titleOf).sort())}. ` +
      'It goes on when the task stops or its node is deleted',
  }),
};
