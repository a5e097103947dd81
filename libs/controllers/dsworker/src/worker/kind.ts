import { defineKind, int32, type ObjectOf, timestamp } from '@tutti/runtime';
import * as z from 'zod';
import { memberStatus, SERVER_KIND, serverStatus } from '../common/api.ts';
import { podPolicy, repository, serverSpec } from '../common/spec-schema.ts';

const spec = z
  .object({
    ...serverSpec,
    repository: repository('worker'),
    lib_pvc_name: z
      .string()
      .optional()
      .describe('An existing claim with tools for tasks, mounted read-only at /opt/soft.'),
    drainTimeoutSeconds: int32
      .min(0)
      .default(600)
      .describe(
        'How long each removal in a scale-down or an upgrade waits for a worker to go idle. With 0 it does not wait.',
      ),
    pod: podPolicy.optional().describe('Settings for each pod.'),
  })
  .describe('The workers to run. A change to what their pods hold replaces them.');

const status = z
  .object({
    ...serverStatus,
    ...memberStatus,
    draining: z
      .array(
        z.object({
          pod: z.string().describe('The name of the pod.'),
          since: timestamp.describe('When the wait began.'),
        }),
      )
      .optional()
      .describe(
        'The workers that go once they are idle, or after `drainTimeoutSeconds`. At most 1000 are listed.',
      ),
  })
  .describe('The workers as last seen.');

export const DSWorkers = defineKind({
  ...SERVER_KIND,
  kind: 'DSWorker',
  plural: 'dsworkers',
  description: 'A set of identical Apache DolphinScheduler workers.',
  spec,
  status,
  scale: {
    specReplicasPath: '.spec.replicas',
    statusReplicasPath: '.status.replicas',
    labelSelectorPath: '.status.selector',
  },
});

export type DSWorker = ObjectOf<typeof DSWorkers>;
export type WorkerSpec = z.output<typeof spec>;
