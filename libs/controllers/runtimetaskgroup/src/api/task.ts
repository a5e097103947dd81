import { COMMAND_NAMES, RESULTS } from '@tutti/agent';
import {
  conditionColumn,
  defineKind,
  embedded,
  int32,
  type ObjectOf,
  timestamp,
  withRules,
} from '@tutti/runtime';
import * as z from 'zod';
import { checkFields, checkResultFields, lastCheck, savedSnapshot } from './checks.ts';
import { commands } from './commands.ts';
import { executionMode, immutable, kubeadmKind, runStatus } from './common.ts';

export const RECOVERY_MODES = ['RetryFailedCommand', 'SkipFailedCommand'] as const;

const commandFields = {
  number: int32.describe("The command's place in the task, counted from 1."),
  command: z.string().describe("The command's name."),
  dryRun: z.boolean().optional().describe('It only reports what it would do.'),
  startTime: timestamp.optional().describe('When the manager saw it begin.'),
};

const outputFields = {
  message: z.string().max(1024).optional().describe('What was done, or what went wrong.'),
  output: z.string().max(4096).optional().describe('The end of its output, with secrets redacted.'),
};

const attempt = z.object({
  id: z.string().describe("The attempt's id. The agent runs each id at most once."),
  key: z
    .string()
    .optional()
    .describe("Identifies the command in the node's journal, across attempts and restores."),
  retryOf: z.array(z.string()).optional().describe('The ids of the earlier attempts at this command.'),
  neededFor: z
    .array(z.string())
    .optional()
    .describe(
      'For a drain: the keys of the commands that need it. The drain is skipped if the node has already run them all.',
    ),
  ...commandFields,
  command: z.enum(COMMAND_NAMES).describe("The command's name."),
  arguments: embedded<Record<string, unknown>>().optional().describe("The command's fields."),
  accepted: z.array(z.string()).optional().describe('The findings that the user has accepted.'),
  operation: z.string().optional().describe('The agent does not start it while this Operation is paused.'),
  timeoutSeconds: int32.describe('Its deadline, from its start.'),
  issueTime: timestamp.describe('When it was handed out.'),
});

const report = z.object({
  attempt: z.string().max(64).describe('The id of the attempt.'),
  agent: z.string().max(64).describe("Identifies the agent's process, so that a restart can be seen."),
  result: z.enum(RESULTS).optional().describe('Absent while the command runs.'),
  ...outputFields,
  ...checkResultFields,
});

const pastAttempt = z.object({
  id: z.string().optional().describe('The id of the attempt.'),
  ...commandFields,
  endTime: timestamp.describe('When the manager saw it end.'),
  result: z.enum([...RESULTS, 'Skipped']).describe('How it ended.'),
  options: z
    .object({
      timeoutSeconds: int32.optional().describe('Its deadline.'),
      force: z.boolean().optional().describe("The drain's force."),
      deleteEmptyDirData: z.boolean().optional().describe("The drain's deleteEmptyDirData."),
    })
    .optional()
    .describe(
      'For a failure: the options that were set. The command is retried if you raise the timeout or ' +
        'switch on another of them.',
    ),
  ...outputFields,
});

export const RuntimeTasks = defineKind({
  ...kubeadmKind,
  kind: 'RuntimeTask',
  plural: 'runtimetasks',
  description: 'A list of commands for one node. Each runs at most once, unless you ask for it again.',
  spec: withRules(
    z.object({
      nodeName: z.string().max(253).optional().describe('The node that the commands are for.'),
      commands,
      recoveryMode: z
        .enum(['', ...RECOVERY_MODES])
        .optional()
        .describe('Set it to get past a failed command. It is cleared after use, or if nothing has failed.'),
      ...checkFields,
      approvedCommands: int32
        .min(0)
        .optional()
        .describe('In Controlled mode, the commands up to this number may run.'),
      executionMode: executionMode
        .optional()
        .describe(
          "A group writes its own mode here. When absent: the mode of the task's group, or else Auto.",
        ),
    }),
    immutable('executionMode'),
    immutable('nodeName'),
  ).describe('What to run, and where.'),
  status: z
    .object({
      ...runStatus,
      currentCommand: int32.optional().describe('The command that is running or next, counted from 1.'),
      commandProgress: z
        .string()
        .optional()
        .describe("The current command's number and the total, such as 2/5."),
      signature: z.string().optional().describe('A digest of the commands as they were at the start.'),
      locks: z
        .array(z.string())
        .optional()
        .describe(
          'The nodes, and possibly the control plane, that no other task may use until this one has ended.',
        ),
      undrained: z
        .enum(['Restored', 'LeftOut'])
        .optional()
        .describe(
          'Set if the node may not be drained although the task is past its drain. Restored: Tutti drains ' +
            'it again before the next command. LeftOut: the drain was skipped because the node had already ' +
            'run the commands, and Tutti drains before any retry.',
        ),
      check: lastCheck.optional().describe('The latest check of the node and the cluster.'),
      etcdSnapshot: savedSnapshot.optional().describe('Saved on the node before its first change.'),
      attempt: attempt
        .optional()
        .describe('The command that is handed out or running, recorded before it starts.'),
      report: report
        .optional()
        .describe("The agent's report on the latest attempt. It may write nothing else."),
      history: z.array(pastAttempt).optional().describe('The last 20 attempts that have ended.'),
    })
    // The API server drops a status that is sent on creation, but fills in a default.
    .default({ phase: 'Pending' })
    .describe('How far the task has come.'),
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'StartTime', type: 'date', jsonPath: '.status.startTime' },
    { name: 'Command', type: 'string', jsonPath: '.status.commandProgress' },
    { name: 'CompletionTime', type: 'date', jsonPath: '.status.completionTime' },
    conditionColumn('Reason', 'reason'),
    { name: 'Node', type: 'string', jsonPath: '.spec.nodeName', priority: 1 },
    { name: 'Mode', type: 'string', jsonPath: '.spec.executionMode', priority: 1 },
  ],
});

export type Task = ObjectOf<typeof RuntimeTasks>;
export type TaskSpec = z.output<typeof RuntimeTasks.spec>;
export type TaskStatus = NonNullable<Task['status']>;
export type PastAttempt = z.infer<typeof pastAttempt>;
export type TaskAttempt = z.infer<typeof attempt>;
