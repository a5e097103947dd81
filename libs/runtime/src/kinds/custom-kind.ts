import type { KubeObject, Resource } from '@tutti/kube';
import type * as z from 'zod';
import type { KindHealth } from '../health/health.ts';
import { Problem } from '../objects/problem.ts';
import { findOversized, specSchemaOf } from './openapi.ts';
import type { Rule } from './schemas.ts';
import { findTooLarge, type TemplatePath } from './template-size.ts';

const FAULTS_NAMED = 10;

export interface PrinterColumn {
  name: string;
  type: 'string' | 'integer' | 'boolean' | 'date';
  jsonPath: string;
  /** Above 0, only `-o wide` shows it. */
  priority?: number;
}

/** A column that shows one field of a condition. */
export function conditionColumn(
  name: string,
  field: 'status' | 'reason' | 'message',
  type = 'Ready',
): PrinterColumn {
  return { name, type: 'string', jsonPath: `.status.conditions[?(@.type=="${type}")].${field}` };
}

/** As stored, perhaps under an older and looser schema: take the spec through `readSpec`. */
export interface CustomObject<Spec = unknown, Status = unknown> extends KubeObject {
  spec?: Spec;
  status?: Status;
}

export interface CustomKind<
  Spec extends z.ZodType = z.ZodType,
  Status extends z.ZodType = z.ZodType,
> extends Resource<CustomObject<z.input<Spec>, z.input<Status>>> {
  readonly description: string;
  readonly spec: Spec;
  readonly status: Status;
  readonly statusSubresource: boolean;
  readonly scale?: { specReplicasPath: string; statusReplicasPath: string; labelSelectorPath?: string };
  readonly columns?: readonly PrinterColumn[];
  readonly shortNames?: readonly string[];
  readonly categories?: readonly string[];
  /** On the CRD. */
  readonly annotations?: Record<string, string>;
  /** CEL rules on the whole object. */
  readonly rules?: readonly Rule[];
  /** The part of the spec that is copied into each of many children. `readSpec` limits its size. */
  readonly templatePath?: TemplatePath;
  /** For the states in which the reason of `Ready` does not tell an object's health. */
  readonly health?: KindHealth;
}

/** The type of a kind's objects. */
export type ObjectOf<K extends Resource> = NonNullable<K['objectType']>;

/** One pair of zod schemas gives a kind's TypeScript types, its CRD and its reference page. */
export function defineKind<Spec extends z.ZodType, Status extends z.ZodType>(
  kind: CustomKind<Spec, Status>,
): CustomKind<Spec, Status> {
  return kind;
}

export function isCustomKind(resource: Resource): resource is CustomKind {
  return 'statusSubresource' in resource;
}

/** A spec that has not changed is one object in every cached version, so it is parsed once. */
const parsed = new WeakMap<object, { schema: z.ZodType; spec: unknown }>();

/** The spec with its defaults, which is shared: never change it. One that the schema refuses, or that is too large, gives a terminal `Problem` naming the fields. */
export function readSpec<Spec extends z.ZodType>(
  kind: { spec: Spec; templatePath?: TemplatePath },
  object: CustomObject,
): z.output<Spec> | Problem {
  const invalid = (message: string): Problem => new Problem('InvalidSpec', message, { terminal: true });
  const tooLarge = kind.templatePath && findTooLarge(object, kind.templatePath);
  if (tooLarge) return invalid(tooLarge);
  const stored = object.spec ?? {};
  const known = parsed.get(stored);
  if (known?.schema === kind.spec) return known.spec as z.output<Spec>;
  // First, since the parser would describe every bad entry of a list, however long.
  const oversized = findOversized(specSchemaOf(kind.spec), object.spec, 'spec');
  if (oversized) return invalid(oversized);
  const result = kind.spec.safeParse(stored);
  if (result.success) {
    parsed.set(stored, { schema: kind.spec, spec: result.data });
    return result.data;
  }
  const { issues } = result.error;
  const faults = issues
    .slice(0, FAULTS_NAMED)
    .map(({ path, message }) => `${['spec', ...path.map(String)].join('.')}: ${message}`);
  if (issues.length > FAULTS_NAMED) faults.push(`and ${issues.length - FAULTS_NAMED} more`);
  return invalid(faults.join('; '));
}
