import { REST_MAPPER_LIFETIME_MS } from '../control-plane/reset.ts';
import type { AuditedRequest } from './audit-log.ts';

/** One restart of the API server, between two marks of the audit log. */
export interface Boot {
  from: number;
  to: number;
  /** In milliseconds since the epoch. */
  endedAt: number;
}

/**
 * Whether a refusal says nothing about permissions. An API server that is starting refuses everybody until it has read
 * the roles. If admission fills its REST mapper before the CRDs are served, it refuses their children until that expires.
 */
export function isCausedByBoot(
  { position, receivedAt, message }: Pick<AuditedRequest, 'position' | 'receivedAt' | 'message'>,
  { from, to, endedAt }: Boot,
): boolean {
  const lacksMapping = message?.includes('cannot find RESTMapping') === true;
  return (
    from < position && (position < to || (lacksMapping && receivedAt < endedAt + REST_MAPPER_LIFETIME_MS))
  );
}
