// `status.admission`: what a new manager needs in order to go on where the last one stopped.
import type { Pod } from '@tutti/kube';
import { int32, stringMap, timestamp } from '@tutti/runtime';
import * as z from 'zod';

export const STATES = [
  'Idle',
  'WaitingForMembers',
  'Queued',
  'Reserving',
  'Preempting',
  'Placing',
  'Placed',
  'RollingBack',
  'BackingOff',
  'NotPlaced',
] as const;

const workloads = z.array(z.string()).optional();

const history = z.object({
  workloads: workloads.describe(
    'What the gang is made of: the uid of each Job, and "other" for the pods that belong to none.',
  ),
  arrivalTime: timestamp.optional().describe('When the gang first had its quorum: its place in the queue.'),
  requeues: int32.optional().describe('How often in a row it was rolled back.'),
  cause: z.string().optional().describe('Why it was last rolled back.'),
  timeoutTime: timestamp.optional().describe('When it was last rolled back.'),
  notBefore: timestamp.optional().describe('When it queues again.'),
});

export type History = z.infer<typeof history>;

export const admissionRecord = z.object({
  state: z
    .enum(STATES)
    .optional()
    .describe('The state of the gang that is next to start, or of the group if none is waiting.'),
  ...history.shape,
  started: workloads.describe(
    'The workloads that were placed and still run. Their later members are not held.',
  ),
  time: timestamp
    .optional()
    .describe("When Tutti decided to remove the gang's gates, or to preempt pods for it."),
  quorum: int32.optional().describe('How many members must get a node once the gates are removed.'),
  members: stringMap
    .optional()
    .describe('The members that are being released or rolled back, by uid, each with its planned node.'),
  victims: z
    .array(z.object({ namespace: z.string(), name: z.string(), uid: z.string() }))
    .optional()
    .describe('The pods that are being preempted.'),
  placed: z.boolean().optional().describe('A gang of this group has been placed whole and still runs.'),
  belowQuorumTime: timestamp
    .optional()
    .describe(
      'When a running gang fell below its quorum. It is set only with the annotation tutti.operator/requeue-on-timeout.',
    ),
  setAside: z.array(history).optional().describe("The group's other gangs that were rolled back and wait."),
  witness: z.string().optional().describe('The uid of one admitted member. Only release 0.1.0 wrote it.'),
});

export type AdmissionRecord = z.infer<typeof admissionRecord>;

export function isMember({ members = {} }: AdmissionRecord, { metadata }: Pod): boolean {
  return Object.hasOwn(members, metadata.uid);
}

/** As `members`, with no node for any. */
export function unplanned(pods: readonly Pod[]): Record<string, string> {
  return Object.fromEntries(pods.map(({ metadata }) => [metadata.uid, '']));
}

export function placedRecord(
  { time, workloads, started = [] }: AdmissionRecord,
  placed: readonly string[],
): AdmissionRecord {
  return { state: 'Placed', time, workloads, started: [...new Set([...started, ...placed])] };
}
