import type { EnvVar, ResourceRequirements } from '@tutti/kube';
import { coreType, int32, stringMap } from '@tutti/runtime';
import * as z from 'zod';

const envVar = coreType<EnvVar>('EnvVar', { name: z.string().describe('The name of the variable.') });

export const schemaJob = z
  .object({
    repository: z
      .string()
      .min(1)
      .optional()
      .describe(
        "The tools image, without its tag. By default apache/dolphinscheduler-tools, through the same mirror as Apache's server image.",
      ),
    tag: z
      .string()
      .regex(/^\w[\w.-]{0,127}$/, 'must be the tag of an image')
      .optional()
      .describe(
        "By default the servers' version of DolphinScheduler for Apache's image, and `version` for any other.",
      ),
    backoffLimit: int32
      .min(0)
      .default(6)
      .describe('How many times the Job is retried, for example while the database is starting.'),
    envs: z.array(envVar).optional().describe("More variables. They replace the servers' of the same name."),
    labels: stringMap.optional().describe("Labels for the Job's pods, which get none of the servers'."),
    resources: coreType<ResourceRequirements>('ResourceRequirements')
      .optional()
      .describe("The Job's requests and limits. By default the servers' for CPU, memory and local storage."),
  })
  .optional()
  .describe(
    "Runs a Job that creates or upgrades the database's schema before servers of this version start. " +
      'Write `{}` for the defaults. Other objects in the namespace that use the same database wait for ' +
      'it too.',
  );

export const schemaStatus = z
  .object({
    database: z.string().describe("A digest of the database's address, without credentials."),
    version: z.string().describe('The newest version of DolphinScheduler that is known to have run on it.'),
    provenBy: z
      .enum(['Job', 'Servers'])
      .describe('How Tutti knows the version: from a Job that succeeded, or from servers that were ready.'),
  })
  .optional()
  .describe('What is known of the schema, once an object on this database has `schemaJob`.');
export type SchemaStatus = NonNullable<z.output<typeof schemaStatus>>;
