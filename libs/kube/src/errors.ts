/** The body of a failed request, or of an error inside a watch. */
export interface FailureStatus {
  code?: number;
  reason?: string;
  message?: string;
  details?: {
    name?: string;
    kind?: string;
    retryAfterSeconds?: number;
    causes?: { reason?: string; message?: string; field?: string }[];
  };
}

/** An expected failure, which is logged by its message and without a stack trace. */
export class KubeError extends Error {
  override get name(): string {
    return this.constructor.name;
  }
}

/** The API server answered with an error status. */
export class ApiError extends KubeError {
  readonly code: number;
  readonly reason: string;

  constructor(
    code: number,
    readonly status: FailureStatus = {},
  ) {
    super(status.message || `the API server answered HTTP ${code}`);
    // Admission plug-ins answer 403 until their caches have filled. That is an outage, and no refusal.
    const isStarting = code === 403 && this.message.endsWith('not yet ready to handle request');
    this.code = isStarting ? 503 : code;
    this.reason = isStarting ? 'ServiceUnavailable' : (status.reason ?? '');
  }

  hasCause(reason: string): boolean {
    return this.status.details?.causes?.some((cause) => cause.reason === reason) ?? false;
  }
}

/** No usable answer came. A write may have been applied all the same. */
export class ConnectionError extends KubeError {}

/** The deadline passed first. A write may have been applied all the same. */
export class TimeoutError extends ConnectionError {}

/** The kubeconfig, or the credentials that it points to, cannot be used. */
export class ConfigError extends KubeError {}

const hasCode = (error: unknown, code: number): error is ApiError =>
  error instanceof ApiError && error.code === code;

export const isUnauthorized = (error: unknown): boolean => hasCode(error, 401);
export const isForbidden = (error: unknown): boolean => hasCode(error, 403);
export const isNotFound = (error: unknown): boolean => hasCode(error, 404);
export const isInvalid = (error: unknown): boolean => hasCode(error, 422);

export const isAlreadyExists = (error: unknown): boolean =>
  hasCode(error, 409) && error.reason === 'AlreadyExists';

/** A `resourceVersion` or `uid` precondition failed: the writer's copy is stale. */
export const isConflict = (error: unknown): boolean => hasCode(error, 409) && !isAlreadyExists(error);

/** The server no longer has, or never had, the resource version asked for: list again. */
export const isExpired = (error: unknown): boolean =>
  hasCode(error, 410) || (error instanceof ApiError && error.hasCause('ResourceVersionTooLarge'));

/** Our deadline passed, or the server's own. When both have the same, either may come first. */
export const isTimeout = (error: unknown): boolean =>
  error instanceof TimeoutError || (hasCode(error, 504) && !isExpired(error));

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}
