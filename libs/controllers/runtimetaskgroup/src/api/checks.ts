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
    .describe('The ids of findings in spite of which the work goes on.'),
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
  before: int32.describe('The command that it guards. One more than the last: it is the closing check.'),
  time: timestamp.optional().describe('When it last ended.'),
  since: timestamp.optional().describe('Since when it has found errors.'),
  generations: z.string().optional().describe('Of the specs that it saw. A change of any repeats it.'),
  findings: z.array(finding).optional().describe('What it found, the worst first.'),
  expiry: timestamp.optional().describe("When the first of the node's certificates to renew expires."),
  snapshotDue: z.boolean().optional().describe('A snapshot of etcd is yet to be saved.'),
});

export const savedSnapshot = etcdSnapshot.extend({ time: timestamp.describe('When it was saved.') });

export type LastCheck = z.infer<typeof lastCheck>;
