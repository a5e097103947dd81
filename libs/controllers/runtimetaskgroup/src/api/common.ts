import { commonStatus, int32, type Rule, stringMap, timestamp } from '@tutti/runtime';
import * as z from 'zod';

export const API_GROUP = 'operator.kubeadm.x-k8s.io';

/** What the three kinds have in common. */
export const kubeadmKind = {
  group: API_GROUP,
  version: 'v1alpha1',
  namespaced: false,
  statusSubresource: true,
  categories: ['kubeadm-operator'],
};

export const executionMode = z.enum(['Auto', 'Controlled', 'DryRun']);
export type ExecutionMode = z.infer<typeof executionMode>;

/** A rule for the parent object: one on the field itself would not see it being set or removed. */
export function immutable(field: string): Rule {
  return {
    rule: `has(self.${field}) ? has(oldSelf.${field}) && self.${field} == oldSelf.${field} : !has(oldSelf.${field})`,
    message: `${field} cannot be changed, added or removed after creation`,
  };
}

export const keepsItsMode: Rule = {
  rule:
    '!has(oldSelf.status) || !has(oldSelf.status.executionMode) || has(self.status) && ' +
    'has(self.status.executionMode) && self.status.executionMode == oldSelf.status.executionMode',
  message: 'status.executionMode cannot be changed or removed once it is set',
};

export function exactlyOneOf(fields: readonly string[]): Rule {
  return {
    rule: `${fields.map((field) => `(has(self.${field}) ? 1 : 0)`).join(' + ')} == 1`,
    message: `set exactly one of ${fields.join(', ')}`,
  };
}

export function nestedMetadata(of: string): z.ZodType<NestedMetadata, NestedMetadata> {
  return z.object({
    name: z.string().optional().describe('Names a step of a workflow. It has no effect in a task template.'),
    labels: stringMap.optional().describe(`Labels for ${of}.`),
    annotations: stringMap.optional().describe(`Annotations for ${of}.`),
  });
}

interface NestedMetadata {
  name?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
}

export const phase = z.enum(['Pending', 'Running', 'Paused', 'Succeeded', 'Failed', 'Deleted']);

export const origin = z.object({
  id: z.string().max(64).describe("Names the work in the nodes' journals. A restore keeps it."),
  uid: z.string().max(64).describe('The uid of the object for which this was written.'),
  restored: z
    .enum(['Succeeded', 'Unfinished', 'Copy', 'Unrecorded', 'UnrecordedUnfinished'])
    .optional()
    .describe(
      'What the object was when it came back from a backup. Copy: it has another name or spec. ' +
        'Unrecorded: the backup is from Tutti 0.1.0.',
    ),
  resumeAt: int32
    .optional()
    .describe('The command at which a task resumes after a restore, or after it has repeated a drain.'),
});
export type Origin = z.infer<typeof origin>;

export const runStatus = {
  phase: phase.optional().describe('A summary of the other fields.'),
  paused: z.boolean().optional().describe('Whether it is held back from starting anything further.'),
  startTime: timestamp.optional().describe('When it started.'),
  completionTime: timestamp
    .optional()
    .describe('When it succeeded. Success is final, whereas failed work can be resumed.'),
  errorReason: z.string().optional().describe('Why it has failed, in one CamelCase word.'),
  errorMessage: z.string().optional().describe('Why it has failed, in plain words.'),
  origin: origin
    .optional()
    .describe(
      'Identifies this work across backups and restores. It is set while the work is unfinished, and after a restore.',
    ),
  ...commonStatus,
};
