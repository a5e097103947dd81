import { hashOf, Problem, readSpec } from '@tutti/runtime';
import { type Operation, Operations, type OperationSpec } from '../api/operation.ts';
import { checkSignature, withoutZeroValues } from '../family/signature.ts';

/** Running Operations hold this digest: for a given spec, it must never change. */
export function signatureOf({
  executionMode = 'Auto',
  upgrade,
  renewCertificates,
  custom,
}: OperationSpec): string {
  // A workflow has labels, where '' is a value.
  return hashOf({ executionMode, plain: withoutZeroValues({ upgrade, renewCertificates }), custom });
}

/** Why nothing that belongs to this Operation may start: its spec is not the one that it was planned from. */
export function specChangeOf(operation: Operation): Problem | undefined {
  const recorded = operation.status?.signature;
  if (recorded === undefined) return undefined;
  const spec = readSpec(Operations, operation);
  return spec instanceof Problem ? spec : checkSignature(recorded, signatureOf(spec));
}
