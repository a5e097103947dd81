import { defineKind, embedded, int32, type ObjectOf, withRules } from '@tutti/runtime';
import { z } from 'zod';
import { certificateNames, kubernetesVersion, local } from './commands.ts';
import { exactlyOneOf, executionMode, kubeadmKind, nestedMetadata, runStatus } from './common.ts';
import { groupFields } from './group.ts';
import { maintenanceWindow } from './window.ts';

const MAX_STEPS = 99;

const step = z.object({
  apiVersion: z.string().optional().describe('Ignored.'),
  kind: z.string().optional().describe('Ignored.'),
  metadata: nestedMetadata('the group').optional().describe('Metadata for the group.'),
  spec: z.object(groupFields).describe("As in a RuntimeTaskGroup. The mode is the Operation's."),
  status: embedded().optional().describe('Ignored.'),
});

export const Operations = defineKind({
  ...kubeadmKind,
  kind: 'Operation',
  plural: 'operations',
  description:
    'Work on a whole cluster. Tutti makes no groups from it; a group that it owns takes its mode and its pause.',
  spec: withRules(
    z.object({
      paused: z.boolean().optional().describe('Start nothing further. A command that is running finishes.'),
      executionMode: executionMode
        .optional()
        .describe(
          'Auto (when absent) runs straight through, Controlled step by step, DryRun changes nothing.',
        ),
      maintenanceWindow,
      upgrade: z
        .object({
          kubernetesVersion,
          local,
          upgradeKubeProxyAtLast: z
            .boolean()
            .optional()
            .describe('Upgrade kube-proxy after the control plane.'),
        })
        .optional()
        .describe('Upgrade the cluster.'),
      renewCertificates: z
        .object({ commands: certificateNames })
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
    .describe('What to do.'),
  status: z
    .object({
      ...runStatus,
      signature: z.string().optional().describe('A digest of the spec as it was planned.'),
      groups: int32.optional().describe('Its groups.'),
      runningGroups: int32.optional().describe('Groups that have started and not ended.'),
      succeededGroups: int32.optional().describe('Groups that have succeeded.'),
      failedGroups: int32.optional().describe('Groups that have failed.'),
      invalidGroups: int32.optional().describe('Groups that are not the ones planned.'),
    })
    .describe('How far it has come. Tutti does not write it.'),
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'Groups', type: 'integer', jsonPath: '.status.groups' },
    { name: 'Succeeded', type: 'integer', jsonPath: '.status.succeededGroups' },
    { name: 'Failed', type: 'integer', jsonPath: '.status.failedGroups' },
  ],
});

export type Operation = ObjectOf<typeof Operations>;
