import {
  conditionColumn,
  defineKind,
  int32,
  labelSelector,
  MAX_NODES,
  type ObjectOf,
  withRules,
} from '@tutti/runtime';
import * as z from 'zod';
import { checkFields } from './checks.ts';
import { commands, nodeName } from './commands.ts';
import { executionMode, immutable, keepsItsMode, kubeadmKind, nestedMetadata, runStatus } from './common.ts';
import { maintenanceWindow } from './window.ts';

export const groupFields = {
  nodeSelector: labelSelector.optional().describe('The nodes to work on. Empty means all.'),
  nodeNames: z
    .array(nodeName)
    .min(1)
    .max(MAX_NODES)
    .optional()
    .describe('Limits the selected nodes to those with these names.'),
  nodeFilter: z
    .enum(['All', 'Head', 'Tail'])
    .default('All')
    .describe('Which of the selected nodes to use, in order of name: all, the first, or all but the first.'),
  selector: labelSelector
    .optional()
    .describe("Finds the group's tasks. It must match the template's labels."),
  template: z
    .object({
      metadata: nestedMetadata('each task').optional().describe('Metadata for each task.'),
      spec: z
        .object({
          commands,
          nodeName: z.string().optional().describe('Ignored: each task gets its own node.'),
          recoveryMode: z.string().optional().describe('Ignored: set it on the task that has failed.'),
        })
        .describe('The spec of each task.'),
    })
    .describe('What each task is made from.'),
  createStrategy: z
    .enum(['Serial', 'Parallel'])
    .default('Serial')
    .describe('Whether a task is made only after the one before it has succeeded.'),
  maxParallel: int32
    .min(1)
    .optional()
    .describe('With Parallel, the most tasks that may be unfinished at once. Absent means no limit.'),
  maintenanceWindow,
};

const nodeRecord = z.object({
  node: z.string().describe("The node's name."),
  state: z
    .enum(['Waiting', 'Creating', 'Pending', 'Running', 'Failed', 'Succeeded', 'Released', 'Lost'])
    .describe(
      "The node's state. Waiting: its turn has not come. Released: its task left the group before it " +
        'started. Lost: its task is gone, and may have run.',
    ),
  task: z.string().optional().describe("The task's name, until it has succeeded."),
  taskUid: z.string().optional().describe("The task's uid, until it has succeeded."),
  controlPlane: z.boolean().optional().describe('The node had a control-plane label at the start.'),
  nodeLost: z.boolean().optional().describe('The node has left the cluster with its work unfinished.'),
});

export const RuntimeTaskGroups = defineKind({
  ...kubeadmKind,
  kind: 'RuntimeTaskGroup',
  plural: 'runtimetaskgroups',
  description: 'Makes one RuntimeTask for each selected node, once, and tracks them.',
  templatePath: 'spec.template',
  spec: withRules(
    z.object({
      ...groupFields,
      ...checkFields,
      executionMode: executionMode
        .optional()
        .describe('Given to each task. When absent: the mode of the owning Operation, or else Auto.'),
    }),
    immutable('executionMode'),
    {
      rule:
        'has(self.selector) && (has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0 || ' +
        'has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)',
      message: 'selector must not be empty',
    },
  ).describe('What to run, and on which nodes. A change after the start stops the group until it is undone.'),
  status: z
    .object({
      ...runStatus,
      nodes: int32.optional().describe('The selected nodes, and any other for which there is a task.'),
      runningNodes: int32.optional().describe('Nodes whose task has started and not ended.'),
      succeededNodes: int32.optional().describe('Nodes whose task has succeeded.'),
      failedNodes: int32.optional().describe('Nodes whose task has failed.'),
      invalidNodes: int32.optional().describe('Nodes whose task is not the one wanted, or is lost.'),
      lostNodes: int32.optional().describe('Nodes that were skipped because they left the cluster.'),
      executionMode: executionMode
        .optional()
        .describe('The mode in force, recorded before any task is made.'),
      operation: z.string().optional().describe('The Operation that owns the group, or last did.'),
      signature: z.string().optional().describe('A digest of the spec as it was at the start.'),
      progress: z
        .array(nodeRecord)
        .optional()
        .describe('The nodes chosen at the start, in order, and how far each has come.'),
    })
    .describe('How far the group has come.'),
  rules: [keepsItsMode],
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'Nodes', type: 'integer', jsonPath: '.status.nodes' },
    { name: 'Succeeded', type: 'integer', jsonPath: '.status.succeededNodes' },
    { name: 'Failed', type: 'integer', jsonPath: '.status.failedNodes' },
    { name: 'Mode', type: 'string', jsonPath: '.status.executionMode', priority: 1 },
    { ...conditionColumn('Reason', 'reason'), priority: 1 },
  ],
});

export type Group = ObjectOf<typeof RuntimeTaskGroups>;
export type GroupSpec = z.output<typeof RuntimeTaskGroups.spec>;
export type NodeRecord = z.infer<typeof nodeRecord>;
