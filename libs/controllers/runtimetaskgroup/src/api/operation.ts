import { conditionColumn, defineKind, embedded, int32, type ObjectOf, withRules } from '@tutti/runtime';
import * as z from 'zod';
import { checkFields, finding, savedSnapshot } from './checks.ts';
import {
  certificateNames,
  deleteEmptyDirData,
  type Commands,
  force,
  kubernetesVersion,
  local,
  timeoutSeconds,
  via,
} from './commands.ts';
import {
  exactlyOneOf,
  executionMode,
  keepsItsMode,
  kubeadmKind,
  nestedMetadata,
  runStatus,
} from './common.ts';
import { groupFields } from './group.ts';
import { maintenanceWindow } from './window.ts';

const MAX_STEPS = 99;
export const MAX_PLAN_FINDINGS = 50;
export const MAX_NAMED_NODES = 10;
export const MAX_SNAPSHOTS = 50;

const planFinding = finding.extend({
  accepted: z.boolean().optional().describe('It is an error that has been accepted, and stops nothing.'),
  nodes: z.array(z.string()).describe(`The first ${MAX_NAMED_NODES} nodes whose check has found it.`),
  nodeCount: int32.describe('How many nodes have found it.'),
});

const nodeSnapshot = savedSnapshot.extend({ node: z.string().describe('The node that has the file.') });

const step = z.object({
  apiVersion: z.string().optional().describe('Ignored.'),
  kind: z.string().optional().describe('Ignored.'),
  metadata: nestedMetadata('the group').optional().describe('Metadata for the group.'),
  spec: z.object(groupFields).describe("As in a RuntimeTaskGroup. The mode is the Operation's."),
  status: embedded().optional().describe('Ignored.'),
});

const plannedStep = z.object({
  name: z.string().describe("The step's name."),
  order: z.string().describe('Its order label. Steps run in the order of this list.'),
  group: z.string().describe("Its group's name."),
  nodes: z.array(z.string()).optional().describe('Its nodes, in order.'),
  sameNodesAs: z
    .string()
    .optional()
    .describe('An earlier group with the same nodes. It replaces a long list of nodes.'),
  commands: z.array(embedded<Commands[number]>()).describe('What runs on each node.'),
  maxParallel: int32.optional().describe('The most nodes at once. Absent means one.'),
  state: z
    .enum(['Waiting', 'Creating', 'Pending', 'Running', 'Failed', 'Succeeded', 'Skipped', 'Lost'])
    .describe(
      "The step's state. Waiting: its turn has not come. Skipped: its nodes have left the cluster. " +
        'Lost: its group was deleted unfinished.',
    ),
  groupUid: z.string().optional().describe("Its group's uid."),
  lostNodes: z
    .array(z.string())
    .optional()
    .describe('Those of its nodes that left with their work unfinished.'),
  findings: z
    .array(planFinding)
    .optional()
    .describe(`For the preflight step: its ${MAX_PLAN_FINDINGS} worst findings, the worst first.`),
  omittedFindings: int32
    .optional()
    .describe('How many findings are not listed. The tasks have them all in status.check.'),
});

export const Operations = defineKind({
  ...kubeadmKind,
  kind: 'Operation',
  plural: 'operations',
  description:
    'Work on a whole cluster: planned once, and carried out by one RuntimeTaskGroup after another.',
  spec: withRules(
    z.object({
      paused: z.boolean().optional().describe('Start nothing further. A command that is running finishes.'),
      executionMode: executionMode
        .optional()
        .describe(
          'Auto (when absent) runs straight through, Controlled step by step, DryRun changes nothing.',
        ),
      maintenanceWindow,
      ...checkFields,
      upgrade: z
        .object({
          kubernetesVersion,
          via,
          local,
          upgradeKubeProxyAtLast: z
            .boolean()
            .optional()
            .describe('Upgrade kube-proxy after the control plane.'),
          maxParallel: int32
            .min(1)
            .optional()
            .describe('The most workers to upgrade at once; 1 when absent.'),
          drainTimeoutSeconds: timeoutSeconds.describe("The deadline of each node's drain; 600 when absent."),
          drainForce: force,
          drainDeleteEmptyDirData: deleteEmptyDirData,
        })
        .optional()
        .describe('Upgrade the cluster.'),
      renewCertificates: z
        .object({
          commands: certificateNames,
          renewBefore: z
            .string()
            .regex(/^([0-9]{1,6}[dhms]){1,4}$/)
            .optional()
            .describe('Renew only once a certificate has less than this time left, such as 30d or 720h.'),
        })
        .optional()
        .describe('Renew certificates on the control-plane nodes.'),
      custom: z
        .object({ workflow: z.array(step).max(MAX_STEPS).describe('The groups to run, in order.') })
        .optional()
        .describe('Run groups of your own.'),
    }),
    exactlyOneOf(['upgrade', 'renewCertificates', 'custom']),
  )
    .refine((spec) => spec.upgrade ?? spec.renewCertificates ?? spec.custom, 'it names nothing to do')
    .describe(
      'What to do. Once the Operation is planned, you may change only the fields that pause it, ' +
        'schedule it, accept findings or tune its drains and timeouts.',
    ),
  status: z
    .object({
      ...runStatus,
      signature: z.string().optional().describe('A digest of the spec as it was planned.'),
      executionMode: executionMode.optional().describe('The mode in force, recorded with the plan.'),
      uidLabel: z.string().optional().describe('The value of the uid label that its groups have.'),
      plan: z.array(plannedStep).optional().describe('The steps, stored before any group is made.'),
      etcdSnapshots: z
        .array(nodeSnapshot)
        .optional()
        .describe('The snapshots of etcd that were saved before changes, the oldest first.'),
      groups: int32.optional().describe('Its groups.'),
      runningGroups: int32.optional().describe('Groups that have started and not ended.'),
      succeededGroups: int32.optional().describe('Groups that have succeeded.'),
      failedGroups: int32.optional().describe('Groups that have failed.'),
      invalidGroups: int32.optional().describe('Groups that are not the ones planned.'),
    })
    .describe('How far it has come.'),
  rules: [keepsItsMode],
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'Groups', type: 'integer', jsonPath: '.status.groups' },
    { name: 'Succeeded', type: 'integer', jsonPath: '.status.succeededGroups' },
    { name: 'Failed', type: 'integer', jsonPath: '.status.failedGroups' },
    conditionColumn('Reason', 'reason'),
    { name: 'Mode', type: 'string', jsonPath: '.status.executionMode', priority: 1 },
  ],
});

export type Operation = ObjectOf<typeof Operations>;
export type OperationSpec = z.output<typeof Operations.spec>;
export type Step = z.infer<typeof plannedStep>;
export type PlanFinding = z.infer<typeof planFinding>;
export type NodeSnapshot = z.infer<typeof nodeSnapshot>;
