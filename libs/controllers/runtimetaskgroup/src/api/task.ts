import { defineKind, int32, type ObjectOf, withRules } from '@tutti/runtime';
import { z } from 'zod';
import { commands } from './commands.ts';
import { executionMode, immutable, kubeadmKind, runStatus } from './common.ts';

export const RECOVERY_MODES = ['RetryFailedCommand', 'SkipFailedCommand'] as const;

export const RuntimeTasks = defineKind({
  ...kubeadmKind,
  kind: 'RuntimeTask',
  plural: 'runtimetasks',
  description:
    'A list of commands for one node. Tutti creates and tracks tasks but does not execute their commands.',
  spec: withRules(
    z.object({
      nodeName: z.string().max(253).optional().describe('The node that the commands are for.'),
      commands,
      recoveryMode: z
        .enum(['', ...RECOVERY_MODES])
        .optional()
        .describe('Set it to get past a failed command. Whatever runs the task clears it after use.'),
      executionMode: executionMode
        .optional()
        .describe("A group stamps its own mode here. Without a stamp, a task has its group's mode, or Auto."),
    }),
    immutable('executionMode'),
    immutable('nodeName'),
  ).describe('What to run, and where.'),
  status: z
    .object({
      ...runStatus,
      currentCommand: int32.optional().describe('The command that is running or next, counted from 1.'),
      commandProgress: z.string().optional().describe('The current command and their number, such as 2/5.'),
    })
    // The API server drops a status that is sent on creation, but fills in a default.
    .default({ phase: 'Pending' })
    .describe('Written by whatever runs the task.'),
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'StartTime', type: 'date', jsonPath: '.status.startTime' },
    { name: 'Command', type: 'string', jsonPath: '.status.commandProgress' },
    { name: 'CompletionTime', type: 'date', jsonPath: '.status.completionTime' },
    { name: 'Node', type: 'string', jsonPath: '.spec.nodeName', priority: 1 },
    { name: 'Mode', type: 'string', jsonPath: '.spec.executionMode', priority: 1 },
  ],
});

export type Task = ObjectOf<typeof RuntimeTasks>;
