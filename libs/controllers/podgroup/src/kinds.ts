import { parseQuantity, QUANTITY_PATTERN } from '@tutti/kube';
import {
  commonStatus,
  condition,
  conditionColumn,
  type CustomKind,
  type CustomObject,
  defineKind,
  int32,
  listMap,
  type Problem,
  quantity,
  readSpec,
  timestamp,
} from '@tutti/runtime';
import * as z from 'zod';
import { admissionRecord } from './admission/record.ts';

/** As many pods as Kubernetes supports in a cluster. */
const MAX_MEMBERS = 150_000;

const spec = z
  .object({
    minMember: int32
      .min(1)
      .max(MAX_MEMBERS)
      .optional()
      .describe('The quorum: how many members must run together. 1 when absent.'),
    minResources: z
      .record(z.string(), quantity)
      .optional()
      .describe('What the whole gang needs in total, also for members that do not exist yet.'),
    scheduleTimeoutSeconds: int32
      .optional()
      .describe(
        'How long the scheduler may take to place the gang after Tutti removes its gates. After that, the ' +
          'gang is rolled back. When absent or 0, it is about a minute, or ten without the room check. The ' +
          'coscheduling plug-in takes it as the wait in one attempt.',
      ),
  })
  .describe('What the gang needs in order to start.');

export const PHASES = ['Pending', 'Scheduling', 'Running', 'Finished', 'Failed'] as const;
/** Only the legacy API reports these. Releases up to 0.25 of scheduler-plugins wrote them in the current one too. */
export const BINDING_PHASES = ['PreScheduling', 'Scheduled'] as const;

export type Phase = (typeof PHASES | typeof BINDING_PHASES)[number];

// Upstream declares Unknown, and its clients write '' for no phase.
const phase = z.enum(['', 'Unknown', ...PHASES, ...BINDING_PHASES]).optional();

function statusFields<Counter extends z.ZodType>(
  counter: Counter,
): Record<'pending' | 'running' | 'succeeded' | 'failed', Counter | z.ZodOptional<typeof int32>> &
  Record<'occupiedBy' | 'scheduleStartTime', z.ZodOptional<z.ZodString>> & {
    admission: z.ZodOptional<typeof admissionRecord>;
  } {
  return {
    // Never defaulted: its absence marks a status that another controller wrote.
    pending: int32.optional().describe('Members that have not started.'),
    running: counter.describe('Members that are running.'),
    succeeded: counter.describe('Members that have succeeded and still exist.'),
    failed: counter.describe('Members that have failed and still exist.'),
    occupiedBy: z
      .string()
      .optional()
      .describe("One member's owners, each as namespace/name, sorted and joined by commas."),
    scheduleStartTime: timestamp
      .optional()
      .describe('When the group last reached its quorum and began to wait for the members to start.'),
    admission: admissionRecord
      .optional()
      .describe('The state of gang admission, for a group with gated members.'),
  };
}

const shared = {
  version: 'v1alpha1',
  kind: 'PodGroup',
  plural: 'podgroups',
  namespaced: true,
  shortNames: ['pg', 'pgs'],
  // The API server refuses a CRD in a group under k8s.io without it.
  annotations: {
    'api-approved.kubernetes.io': 'https://github.com/kubernetes-sigs/scheduler-plugins/pull/50',
  },
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'MinMember', type: 'integer', jsonPath: '.spec.minMember' },
    { name: 'Running', type: 'integer', jsonPath: '.status.running' },
    { name: 'Succeeded', type: 'integer', jsonPath: '.status.succeeded' },
    { name: 'Failed', type: 'integer', jsonPath: '.status.failed' },
    { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
    conditionColumn('Admission', 'message', 'Admitted'),
    { ...conditionColumn('Message', 'message'), priority: 1 },
  ],
  // A group with no member waits for nothing: its workload is scaled to zero, or comes in a later sync wave.
  health: {
    overrides: [{ reason: 'WaitingForMembers', status: { pending: 0, running: 0 }, health: 'healthy' }],
  },
} satisfies Partial<CustomKind>;

export const PodGroups = defineKind({
  ...shared,
  group: 'scheduling.x-k8s.io',
  description:
    'Pods that are of use only together. A pod joins with the label scheduling.x-k8s.io/pod-group.',
  statusSubresource: true,
  spec,
  status: z
    .object({
      phase: phase.describe('Pending, Scheduling, Running, Finished or Failed.'),
      ...statusFields(int32.optional()),
      ...commonStatus,
    })
    .describe('What the members are doing.'),
});

const zeroByDefault = int32.default(0);

export const LegacyPodGroups = defineKind({
  ...shared,
  group: 'scheduling.sigs.k8s.io',
  description:
    'The PodGroup of older schedulers. A pod joins with the label pod-group.scheduling.sigs.k8s.io.',
  // Old schedulers patch the status on the main resource, and a subresource would drop their writes.
  statusSubresource: false,
  spec: spec
    .extend({
      minResources: z
        .record(z.string(), z.string().regex(QUANTITY_PATTERN))
        .optional()
        .describe(spec.shape.minResources.description ?? ''),
    })
    .describe(spec.description ?? ''),
  status: z
    .object({
      phase: phase.describe('Pending, PreScheduling, Scheduling, Scheduled, Running, Finished or Failed.'),
      scheduled: zeroByDefault.describe('Members that are bound to a node.'),
      ...statusFields(zeroByDefault),
      conditions: listMap(z.array(condition.omit({ observedGeneration: true })), 'type')
        .optional()
        .describe('The present state, and what blocks progress.'),
    })
    .describe('What the members are doing.'),
});

export type PodGroupStatus = z.input<typeof PodGroups.status> & { scheduled?: number };

/** A PodGroup of either API group. */
export type PodGroup = CustomObject<z.input<typeof spec>, PodGroupStatus>;

/** Some upstream CRDs had no minimum, so a `minMember` of 0 or less is no fault. */
const storedSpec = spec.extend({
  minMember: int32.max(MAX_MEMBERS).optional(),
  minResources: z
    .record(
      z.string(),
      quantity.refine((amount) => parseQuantity(amount) !== undefined, 'not a quantity'),
    )
    .optional(),
});

export type GroupSpec = z.output<typeof storedSpec>;

/** The spec of a group of either API. */
export function readGroupSpec(group: PodGroup): GroupSpec | Problem {
  return readSpec({ spec: storedSpec }, group);
}
