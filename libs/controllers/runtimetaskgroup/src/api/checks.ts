import { MAX_FINDING_LENGTH, MAX_FINDINGS, SEVERITIES } from '@tutti/agent';
import { int32, timestamp } from '@tutti/runtime';
import * as z from 'zod';
import { timeoutSeconds } from './commands.ts';

export const HEALTH_TIMEOUT_SECONDS = 300;

/** The `errorReason` of a task that a finding stops: before its work has begun, and after. Both end with the finding. */
export const FINDING_REASONS = ['Refused', 'Unhealthy'];

export function isFindingReason(reason: string): reason is 'Refused' | 'Unhealthy' {
  return FINDING_REASONS.includes(reason);
}

/** In the spec of each of the three kinds. They may change at any time. */
export const checkFields = {
  acceptFindings: z
    .array(z.string().max(512))
    .max(200)
    .optional()
    .describe('The ids of errors from the checks that you accept, so that they do not stop the work.'),
  healthTimeoutSeconds: timeoutSeconds.describe(
    `How long the cluster may be unhealthy before the work fails; ${HEALTH_TIMEOUT_SECONDS} when absent.`,
  ),
};

export const finding = z.object({
  id: z.string().max(512).describe('Its name in spec.acceptFindings.'),
  severity: z.enum(SEVERITIES).describe('An error stops the work, unless it is accepted.'),
  message: z
    .string()
    .max(MAX_FINDING_LENGTH * 2)
    .describe('What was found, and how to mend it.'),
  acceptable: z.boolean().optional().describe('It may be listed in spec.acceptFindings.'),
});

export const etcdSnapshot = z.object({
  path: z.string().max(1024).describe('The file on the node.'),
  etcdVersion: z.string().max(64).describe('The version of etcd that wrote it.'),
  bytes: z.number().int().describe('Its size.'),
});

/** What an agent adds to its report on a check. */
export const checkResultFields = {
  findings: z.array(finding).max(MAX_FINDINGS).optional().describe('What a check has found.'),
  certificates: z
    .record(z.string(), z.string().max(64))
    .optional()
    .describe('When each certificate expires.'),
  snapshot: etcdSnapshot.optional().describe('The snapshot that was saved.'),
};

export const lastCheck = z.object({
  before: int32.describe(
    'The number of the command that the check precedes. For the check after the last command, it is ' +
      'one more than the total.',
  ),
  time: timestamp.optional().describe('When it last ended.'),
  since: timestamp.optional().describe('Since when it has found errors.'),
  generations: z
    .string()
    .optional()
    .describe('The generations of the specs that the check saw. A change to any of them repeats the check.'),
  findings: z.array(finding).optional().describe('What it found, the worst first.'),
  expiry: timestamp.optional().describe("When the first of the node's certificates to renew expires."),
  snapshotDue: z.boolean().optional().describe('A snapshot of etcd is yet to be saved.'),
});

export const savedSnapshot = etcdSnapshot.extend({ time: timestamp.describe('When it was saved.') });

export type LastCheck = z.infer<typeof lastCheck>;
