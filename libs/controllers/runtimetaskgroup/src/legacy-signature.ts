import { hashOf } from '@tutti/runtime';
import type { OperationSpec } from './api/operation.ts';

/**
 * The signatures that Tutti stored before it used `revisionOf`. One that matches the present spec is accepted, and
 * replaced in a later status write. The results must never change.
 */
export const legacySignature = {
  task: (commands: unknown): string => hashOf(withoutZeroValues(commands)),
  group: (inputs: { commands: unknown }): string =>
    hashOf({ ...inputs, commands: withoutZeroValues(inputs.commands) }),
  operation: ({ executionMode = 'Auto', upgrade, renewCertificates, custom }: OperationSpec): string =>
    hashOf({ executionMode, plain: withoutZeroValues({ upgrade, renewCertificates }), custom }),
};

function withoutZeroValues(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutZeroValues);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .filter(([, field]) => (Array.isArray(field) ? field.length > 0 : Boolean(field)))
      .map(([name, field]) => [name, withoutZeroValues(field)]),
  );
}
