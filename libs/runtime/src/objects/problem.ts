import { ApiError, isAlreadyExists, isForbidden, isInvalid, isNotFound } from '@tutti/kube';

/**
 * Something that blocks one object and that its user can act on. It belongs in a condition and an Event.
 * Keep the message the same from one try to the next, or each try rewrites the status.
 */
export class Problem extends Error {
  /** Only a change to a watched object can mend it, so it is not retried. */
  readonly terminal: boolean;

  constructor(
    /** CamelCase, as in a condition. */
    readonly reason: string,
    message: string,
    { terminal = false }: { terminal?: boolean } = {},
  ) {
    super(message);
    this.terminal = terminal;
  }
}

/** The problem behind a refused write; undefined for passing trouble such as a conflict or an outage. */
export function problemOf(error: unknown, action: string): Problem | undefined {
  if (error instanceof Problem) return error;
  if (!(error instanceof ApiError)) return undefined;
  const reason = reasonOf(error);
  return reason === undefined ? undefined : new Problem(reason, `Cannot ${action}: ${error.message}`);
}

function reasonOf(error: ApiError): string | undefined {
  if (error.hasCause('NamespaceTerminating')) return 'NamespaceTerminating';
  if (isForbidden(error))
    return /\b(exceeded|failed) quota\b/.test(error.message) ? 'QuotaExceeded' : 'Forbidden';
  if (isAlreadyExists(error)) return 'NameConflict';
  if (isInvalid(error) || error.code === 400 || error.code === 413) return 'InvalidSpec';
  if (error.code === 500 && error.message.includes('failed calling webhook')) return 'AdmissionFailed';
  if (isNotFound(error) && error.status.details?.kind === 'namespaces') return 'NamespaceTerminating';
  return undefined;
}

/**
 * Runs a step, and returns what blocked it instead of throwing, so that the status can still be written.
 * `action` completes "Cannot ...". Passing trouble is thrown as it is.
 */
export async function attempt(action: string, step: () => Promise<unknown>): Promise<Problem | undefined> {
  try {
    await step();
    return undefined;
  } catch (error) {
    const problem = problemOf(error, action);
    if (!problem) throw error;
    return problem;
  }
}

/** What a condition or an Event says. */
export type Cause = Pick<Problem, 'reason' | 'message'>;
