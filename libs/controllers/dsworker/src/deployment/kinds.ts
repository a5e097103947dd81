import { defineKind, int32, type ObjectOf, stringMap } from '@tutti/runtime';
import * as z from 'zod';
import { SERVER_KIND, serverStatus } from '../common/api.ts';
import { podPolicy, repository, serverSpec } from '../common/spec-schema.ts';

const deployment = podPolicy
  .extend({
    labels: stringMap.optional().describe('Labels for the Deployment, and not for its pods.'),
    annotations: stringMap.optional().describe('Annotations for the Deployment, and not for its pods.'),
  })
  .optional()
  .describe('Settings for the Deployment and its pods.');

const status = z.object(serverStatus).describe('The servers as last seen.');

export const DSApis = defineKind({
  ...SERVER_KIND,
  kind: 'DSApi',
  plural: 'dsapis',
  description: "Apache DolphinScheduler's API server and web interface. A namespace holds one.",
  spec: z
    .object({
      ...serverSpec,
      repository: repository('api'),
      node_port: int32
        .min(0)
        .max(65_535)
        .optional()
        .describe(
          'Makes ds-api-service a NodePort on this port. Without it, or with 0, it is a LoadBalancer.',
        ),
      deployment,
    })
    .describe('The API servers to run.'),
  status,
});

export const DSAlerts = defineKind({
  ...SERVER_KIND,
  kind: 'DSAlert',
  plural: 'dsalerts',
  description: "Apache DolphinScheduler's alert server. A namespace holds one.",
  spec: z
    .object({ ...serverSpec, repository: repository('alert-server'), deployment })
    .describe('The alert servers to run.'),
  status,
});

export type DSApi = ObjectOf<typeof DSApis>;
export type DSAlert = ObjectOf<typeof DSAlerts>;
/** A DSAlert's spec is this without `node_port`. */
export type DeployedSpec = z.output<typeof DSApis.spec>;
