import { defineKind, int32, type ObjectOf, withRules } from '@tutti/runtime';
import * as z from 'zod';
import { memberStatus, SERVER_KIND, serverStatus } from '../common/api.ts';
import { MAX_REPLICAS, podPolicy, repository, serverSpec } from '../common/spec-schema.ts';

const IN_ORDER = 'min_replicas must not exceed max_replicas, which is 5 by default';
const workers = int32.min(1).max(MAX_REPLICAS);

const hpa = withRules(
  z
    .object({
      worker_name: z.string().min(1).max(253).default('ds-worker').describe('The DSWorker to scale.'),
      min_replicas: workers.default(1).describe('The fewest workers.'),
      max_replicas: workers.default(5).describe('The most workers.'),
      cpu_average_utilization: int32
        .min(0)
        .optional()
        .describe('The CPU use to aim for, as a percentage of the request. 0 leaves it out.'),
      mem_average_utilization: int32
        .min(0)
        .optional()
        .describe('The same for memory. With neither, Kubernetes aims for 80% CPU.'),
    })
    .refine(({ min_replicas, max_replicas }) => min_replicas <= max_replicas, { error: IN_ORDER }),
  { rule: 'self.min_replicas <= self.max_replicas', message: IN_ORDER },
);
export type Autoscaling = z.output<typeof hpa>;

const spec = z
  .object({
    ...serverSpec,
    repository: repository('master'),
    pod: podPolicy.optional().describe('Settings for each pod.'),
    hpa: hpa
      .optional()
      .describe('Makes the HorizontalPodAutoscaler ds-worker-hpa, which scales the workers.'),
  })
  .describe('The masters to run. A change to what their pods hold replaces them.');

export const DSMasters = defineKind({
  ...SERVER_KIND,
  kind: 'DSMaster',
  plural: 'dsmasters',
  description: 'A set of identical Apache DolphinScheduler masters.',
  spec,
  status: z.object({ ...serverStatus, ...memberStatus }).describe('The masters as last seen.'),
});

export type DSMaster = ObjectOf<typeof DSMasters>;
