import { randomUUID } from 'node:crypto';
import { getText } from '../control-plane/http.ts';
import type { Access } from '../control-plane/kubeconfig.ts';
import { eventually } from '../eventually.ts';
import { type AuditedRequest, AuditLog } from './audit-log.ts';
import { MANAGER_USER } from './chart.ts';

export interface AuditFilter {
  /** A mark. By default, the cluster's start. */
  since?: number;
  /** By default, the chart's service account: every manager. */
  user?: string;
  /** Only this manager. */
  by?: { credentialId: string | undefined };
}

/** An API server that writes an audit log. */
export interface AuditedServer {
  state: { auditLog: string };
  /** Where the present process's part of the log begins. */
  auditLogStart: number;
  access(): Access;
}

const WRITE_VERBS = new Set(['create', 'update', 'patch', 'delete', 'deletecollection']);

/** The API server's own record. Each read covers every request that arrived before the call. */
export class Audit {
  private readonly log: AuditLog;

  constructor(private readonly plane: AuditedServer) {
    this.log = new AuditLog(plane.state.auditLog);
  }

  /** The present moment, to pass as `since`. */
  async mark(): Promise<number> {
    return (await this.catchUp()).mark;
  }

  async requests({ since = 0, user = MANAGER_USER, by }: AuditFilter = {}): Promise<AuditedRequest[]> {
    return (await this.catchUp()).requests.filter(
      (request) =>
        request.position > since &&
        request.user === user &&
        (!by || request.credentialId === by.credentialId),
    );
  }

  /** Attempted writes, failed ones included. Access reviews never count, and leases only if asked for. */
  async writes(filter: AuditFilter & { includeLeases?: boolean } = {}): Promise<AuditedRequest[]> {
    return (await this.requests(filter)).filter(
      ({ verb, resource }) =>
        WRITE_VERBS.has(verb) &&
        resource !== 'selfsubjectaccessreviews.authorization.k8s.io' &&
        (filter.includeLeases === true || resource !== 'leases.coordination.k8s.io'),
    );
  }

  /** The server notices a closed connection a moment late, so check that a watch has ended in `eventually`. */
  async openWatches(filter: AuditFilter = {}): Promise<AuditedRequest[]> {
    return (await this.requests(filter)).filter(
      (request) => request.verb === 'watch' && this.isLive(request),
    );
  }

  /** Requests refused for want of an RBAC permission. */
  async forbidden(filter: AuditFilter = {}): Promise<AuditedRequest[]> {
    return (await this.requests(filter)).filter((request) => request.lackedPermission);
  }

  /** Sends a marker, and waits until the log has it and the answer to each request that came before it. */
  private async catchUp(): Promise<{ mark: number; requests: AuditedRequest[] }> {
    const marker = `/version?marker=${randomUUID()}`;
    await getText(this.plane.access(), marker);
    return eventually(() => {
      const all = this.log.read();
      const mark = all.findLast((request) => request.uri === marker)?.position;
      if (mark === undefined) throw new Error('The audit log lacks the marker request');
      const requests = all.filter((request) => request.position < mark);
      const unanswered = requests.find((request) => request.code === undefined && this.isLive(request));
      if (unanswered) throw new Error(`The API server has not answered: ${describeRequest(unanswered)}`);
      return { mark, requests };
    });
  }

  private isLive(request: AuditedRequest): boolean {
    return !request.finished && request.position >= this.plane.auditLogStart;
  }
}

/** One line, such as `patch /api/v1/namespaces/a/pods/b: 200`. */
export function describeRequest({ verb, uri, code, message }: AuditedRequest): string {
  return `${verb} ${uri.replace(/\?.*/, '')}: ${code ?? 'no answer'}${message ? ` ${message}` : ''}`;
}
