import { type LabelSelector, type PodTemplateSpec, QUANTITY_PATTERN } from '@tutti/kube';
import * as z from 'zod';
import { CORE_TYPE } from './core-types.ts';

/** A CEL rule. The API server checks it; `readSpec` does not. */
export interface Rule {
  rule: string;
  message: string;
  /** Runs a rule that reads `oldSelf` on creation too, where that has no value. */
  optionalOldSelf?: boolean;
}

export function withRules<S extends z.ZodType>(schema: S, ...rules: Rule[]): S {
  return schema.meta({ 'x-kubernetes-validations': rules });
}

/** Makes a list a map by these keys, for server-side apply. The keys must be required fields. */
export function listMap<S extends z.ZodArray>(schema: S, ...keys: string[]): S {
  return schema.meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': keys });
}

/** An object that is stored whole, whatever its fields. Declare in `shape` those that the controller reads. */
export function embedded<T>(shape: z.ZodRawShape = {}): z.ZodType<T, T> {
  return z.looseObject(shape) as unknown as z.ZodType<T, T>;
}

/**
 * An `embedded` object of a type in the core/v1 API, such as 'PodSpec'. The CRD refuses stray fields in its small and
 * stable parts. Any other field that the API server does not know is reported, and the reconciler never sees it.
 */
export function coreType<T>(type: string, shape: z.ZodRawShape = {}): z.ZodType<T, T> {
  return embedded<T>(shape).meta({ [CORE_TYPE]: type });
}

export const int32 = z.int32().meta({ format: 'int32' });
export const int64 = z.int().meta({ format: 'int64' });
export const timestamp = z.string().meta({ format: 'date-time' });
export const stringMap = z.record(z.string(), z.string());
export const intOrString = z.union([z.int(), z.string()]).meta({ 'x-kubernetes-int-or-string': true });
export const quantity = intOrString.meta({ pattern: QUANTITY_PATTERN.source });

/** For a list that may name every node: twice as many as Kubernetes supports. */
export const MAX_NODES = 10_000;

export const labelSelector: z.ZodType<LabelSelector, LabelSelector> = z.object({
  matchLabels: stringMap.optional().describe('Labels that must all have these values.'),
  matchExpressions: z
    .array(
      z.object({
        key: z.string().describe('The label to test.'),
        operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']).describe('How to test it.'),
        values: z.array(z.string()).max(MAX_NODES).optional().describe('For In and NotIn only.'),
      }),
    )
    .optional()
    .describe('Tests that must all hold.'),
});

const named = z.looseObject({ name: z.string().describe('Its name.') });

export const podTemplate = z.object({
  metadata: coreType('ObjectMeta', {
    labels: stringMap.optional().describe('Labels for each pod.'),
    annotations: stringMap.optional().describe('Annotations for each pod.'),
  })
    .optional()
    .describe('Metadata for each pod.'),
  spec: coreType('PodSpec', {
    containers: z
      .array(
        named.extend({
          env: z.array(named).optional().describe('As in a Container.'),
          ports: z.array(embedded()).optional().describe('As in a Container.'),
        }),
      )
      .describe('As in a PodSpec.'),
  })
    .optional()
    .describe('A PodSpec, with any of its fields.'),
}) as z.ZodType<PodTemplateSpec, PodTemplateSpec>;

export const condition = z.object({
  type: z.string().describe("The condition's name, such as Ready."),
  status: z.string().describe('True, False or Unknown.'),
  reason: z.string().optional().describe('The cause, as one CamelCase word.'),
  message: z.string().optional().describe('The cause, in plain words.'),
  lastTransitionTime: z.string().optional().describe('When the status last changed.'),
  observedGeneration: int64.optional().describe('The generation that the condition describes.'),
});
export type Condition = z.infer<typeof condition>;

/** Spread these into every kind's status. `StatusWriter` fills them in. */
export const commonStatus = {
  observedGeneration: int64.optional().describe('The generation of the spec that this status describes.'),
  conditions: listMap(z.array(condition), 'type')
    .optional()
    .describe('The present state, and what blocks progress.'),
};

export interface CommonStatus {
  observedGeneration?: number;
  conditions?: Condition[];
}
