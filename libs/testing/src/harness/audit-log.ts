import { closeSync, fstatSync, openSync, readSync } from 'node:fs';

/** One request, as the API server recorded it. */
export interface AuditedRequest {
  /** Its place in the log; compare with a mark. */
  position: number;
  /** When it arrived, in milliseconds since the epoch. */
  receivedAt: number;
  user: string;
  /** Tells apart the tokens of one service account. */
  credentialId?: string;
  /** get, list, watch, create, update, patch, delete or deletecollection. */
  verb: string;
  uri: string;
  /** As kubectl names it: `pods`, `deployments.apps`. Empty for a path such as `/version`. */
  resource: string;
  subresource?: string;
  namespace?: string;
  name?: string;
  /** Absent until the answer has begun. */
  code?: number;
  /** The answer's message, if it was an error. */
  message?: string;
  /** Refused for want of a permission, and not by a quota or a terminating namespace. */
  lackedPermission: boolean;
  finished: boolean;
}

interface AuditEvent {
  auditID: string;
  stage: 'RequestReceived' | 'ResponseStarted' | 'ResponseComplete' | 'Panic';
  verb: string;
  requestURI: string;
  requestReceivedTimestamp: string;
  user: { username?: string; extra?: Record<string, string[] | undefined> };
  objectRef?: {
    apiGroup?: string;
    resource?: string;
    subresource?: string;
    namespace?: string;
    name?: string;
  };
  responseStatus?: { code?: number; message?: string };
  annotations?: Record<string, string | undefined>;
}

// These checks ask RBAC from inside admission or storage, after the request itself was authorized. A kind that
// the API server's REST mapper does not know yet is refused as an owner in other words, whatever the roles.
const LATE_REFUSAL = /cannot set (blockOwnerDeletion if|an ownerRef)|attempting to grant RBAC permissions/;

/** Reads the API server's audit file as it grows, and joins the stages of each request. */
export class AuditLog {
  private readonly requests = new Map<string, AuditedRequest>();
  private offset = 0;

  constructor(private readonly path: string) {}

  read(): AuditedRequest[] {
    const bytes = this.unreadBytes();
    let start = 0;
    for (let end = bytes.indexOf('\n'); end >= 0; start = end + 1, end = bytes.indexOf('\n', start)) {
      // An API server that was killed may have left half a line, which its successor's first line continues.
      const line = bytes.toString('utf8', start, end);
      const whole = line.slice(line.lastIndexOf('{"kind":"Event","apiVersion":"audit.k8s.io'));
      this.record(JSON.parse(whole) as AuditEvent, this.offset + end);
    }
    this.offset += start;
    return [...this.requests.values()];
  }

  private unreadBytes(): Buffer {
    const file = openSync(this.path, 'r');
    try {
      const bytes = Buffer.alloc(fstatSync(file).size - this.offset);
      return bytes.subarray(0, readSync(file, bytes, 0, bytes.length, this.offset));
    } finally {
      closeSync(file);
    }
  }

  private record(event: AuditEvent, position: number): void {
    const { apiGroup, resource = '', subresource, namespace, name } = event.objectRef ?? {};
    const { code, message } = event.responseStatus ?? {};
    this.requests.set(event.auditID, {
      position: this.requests.get(event.auditID)?.position ?? position,
      receivedAt: Date.parse(event.requestReceivedTimestamp),
      user: event.user.username ?? '',
      credentialId: event.user.extra?.['authentication.kubernetes.io/credential-id']?.[0],
      verb: event.verb,
      uri: event.requestURI,
      resource: apiGroup ? `${resource}.${apiGroup}` : resource,
      subresource,
      namespace,
      name,
      code,
      message,
      lackedPermission:
        event.annotations?.['authorization.k8s.io/decision'] === 'forbid' || LATE_REFUSAL.test(message ?? ''),
      finished: event.stage === 'ResponseComplete' || event.stage === 'Panic',
    });
  }
}
