import { defineKind, int32, type ObjectOf } from '@tutti/runtime';
import { z } from 'zod';
import { GROUP, podPolicy, serverSpec, serverStatus, VERSION } from '../common/api.ts';

const spec = z
  .object({
    ...serverSpec,
    repository: z.string().default('apache/dolphinscheduler-worker').describe('The image, without its tag.'),
    zookeeper_connect: z.string().optional().describe("ZooKeeper's address, such as zookeeper:2181."),
    lib_pvc_name: z
      .string()
      .optional()
      .describe('An existing claim with tools for tasks, mounted read-only at /opt/soft.'),
    pod: podPolicy.optional().describe('Settings for each pod.'),
  })
  .describe('The workers to run. A change to anything but `replicas` and `paused` replaces them one by one.');

const status = z
  .object({
    ...serverStatus,
    readyReplicas: int32.optional().describe('Of `replicas`, those that are ready.'),
    updatedReplicas: int32.optional().describe('Of `replicas`, those that match the present spec.'),
    selector: z.string().optional().describe("Selects this object's pods and no others, for autoscalers."),
    members: z
      .object({
        ready: z.array(z.string()).optional().describe('The pods that are ready.'),
        unready: z.array(z.string()).optional().describe('The pods that are not.'),
      })
      .optional()
      .describe('The names of the pods that `replicas` counts.'),
  })
  .describe('The workers as last seen.');

export const DSWorkers = defineKind({
  group: GROUP,
  version: VERSION,
  kind: 'DSWorker',
  plural: 'dsworkers',
  namespaced: true,
  description: 'A set of identical Apache DolphinScheduler workers.',
  spec,
  status,
  statusSubresource: true,
  scale: {
    specReplicasPath: '.spec.replicas',
    statusReplicasPath: '.status.replicas',
    labelSelectorPath: '.status.selector',
  },
  columns: [
    { name: 'replicas', type: 'integer', jsonPath: '.spec.replicas' },
    { name: 'repository', type: 'string', jsonPath: '.spec.repository' },
    { name: 'version', type: 'string', jsonPath: '.spec.version' },
    { name: 'controlPaused', type: 'boolean', jsonPath: '.status.controlPaused' },
    { name: 'ready', type: 'integer', jsonPath: '.status.readyReplicas' },
    { name: 'state', type: 'string', jsonPath: '.status.conditions[?(@.type=="Ready")].reason' },
    { name: 'age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
  ],
});

export type DSWorker = ObjectOf<typeof DSWorkers>;
export type WorkerSpec = z.output<typeof spec>;
