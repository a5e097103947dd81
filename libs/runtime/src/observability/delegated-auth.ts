import { createHash } from 'node:crypto';
import { ApiError, type KubeClient, messageOf, type Resource, resourcePath } from '@tutti/kube';
import { LRUCache } from 'lru-cache';
import { allow, type Permission } from '../controller/descriptor.ts';
import type { Answer } from './http-server.ts';
import type { Logger } from './logging.ts';

const TokenReviews = reviewKind('authentication.k8s.io', 'TokenReview');
const SubjectAccessReviews = reviewKind('authorization.k8s.io', 'SubjectAccessReview');

/** For both reviews, and the wait for a request slot. It is below Prometheus's default scrape timeout. */
const DEADLINE_MS = 8000;
const ALLOWED_TTL_MS = 60_000;
const REFUSED_TTL_MS = 10_000;
const MAX_CACHED_TOKENS = 256;
const MAX_PENDING_REVIEWS = 16;

const UNAUTHORIZED: Answer = {
  code: 401,
  body: 'Unauthorized: send a bearer token that the API server accepts\n',
  headers: { 'WWW-Authenticate': 'Bearer' },
};
const TOO_MANY_REVIEWS: Answer = {
  code: 429,
  body: 'Too many tokens are waiting for a review\n',
  headers: { 'Retry-After': '1' },
};
const REVIEW_FAILED: Answer = { code: 500, body: "The token could not be reviewed: see the manager's log\n" };

interface TokenStatus {
  authenticated?: boolean;
  user?: { username?: string; uid?: string; groups?: string[]; extra?: Record<string, string[]> };
}

function reviewKind(group: string, kind: string): Resource {
  return { group, version: 'v1', kind, plural: `${kind.toLowerCase()}s`, namespaced: false };
}

export function reviewPermissions(): Permission[] {
  return [allow(TokenReviews, ['create']), allow(SubjectAccessReviews, ['create'])];
}

/** Has the API server decide who may `get` one non-resource URL. Tokens are kept only as digests. */
export class DelegatedAuth {
  /** Two caches, so that a stream of bad tokens cannot evict the good ones. This one holds when each expires. */
  private readonly allowedUntil = new LRUCache<string, number>({ max: MAX_CACHED_TOKENS });
  private readonly refusals = new LRUCache<string, Answer>({ max: MAX_CACHED_TOKENS, ttl: REFUSED_TTL_MS });
  private readonly pending = new Map<string, Promise<Answer | undefined>>();
  private readonly client: KubeClient;

  constructor(
    private readonly path: string,
    client: KubeClient,
    private readonly log: Logger,
  ) {
    // A review stores nothing, so a standby may ask for one too. With a flow of its own it gets only a fair share.
    this.client = client.scoped({ beforeWrite: undefined, flow: path });
  }

  /** The answer that refuses a request with this Authorization header, or undefined if it is allowed. */
  async refusalOf(authorization = ''): Promise<Answer | undefined> {
    const token = /^Bearer +(\S+)$/i.exec(authorization)?.[1];
    if (!token) return UNAUTHORIZED;
    const digest = createHash('sha256').update(token).digest('base64');
    const allowedUntil = this.allowedUntil.get(digest);
    if (allowedUntil !== undefined && performance.now() < allowedUntil) return undefined;
    const known = this.refusals.get(digest) ?? this.pending.get(digest);
    if (known) return known;
    // A token that was allowed before is never turned away because of the unknown ones.
    if (allowedUntil === undefined && this.pending.size >= MAX_PENDING_REVIEWS) return TOO_MANY_REVIEWS;
    const decision = this.decide(token, digest).finally(() => this.pending.delete(digest));
    this.pending.set(digest, decision);
    return decision;
  }

  private async decide(token: string, digest: string): Promise<Answer | undefined> {
    const signal = AbortSignal.timeout(DEADLINE_MS);
    try {
      const refusal = await this.review(token, signal);
      if (refusal) {
        this.allowedUntil.delete(digest);
        this.refusals.set(digest, refusal);
      } else this.allowedUntil.set(digest, performance.now() + ALLOWED_TTL_MS);
      return refusal;
    } catch (error) {
      this.log.warn({ path: this.path, problem: problemOf(error, signal) }, 'Could not review a token');
      return REVIEW_FAILED;
    }
  }

  private async review(token: string, signal: AbortSignal): Promise<Answer | undefined> {
    const { authenticated, user = {} } = await this.ask<TokenStatus>(TokenReviews, { token }, signal);
    if (!authenticated) return UNAUTHORIZED;
    const { username = '', uid, groups, extra } = user;
    const { allowed } = await this.ask<{ allowed?: boolean }>(
      SubjectAccessReviews,
      { user: username, uid, groups, extra, nonResourceAttributes: { verb: 'get', path: this.path } },
      signal,
    );
    if (allowed) return undefined;
    return { code: 403, body: `Forbidden: ${username} may not get the non-resource URL ${this.path}\n` };
  }

  private async ask<Status>(kind: Resource, spec: object, signal: AbortSignal): Promise<Status> {
    const request = { method: 'POST', path: resourcePath(kind, {}), body: { spec }, signal } as const;
    return (await this.client.request<{ status: Status }>(request)).status;
  }
}

function problemOf(error: unknown, deadline: AbortSignal): string {
  // The text of an answer is left out, since a proxy or a webhook may quote the request and its token.
  if (error instanceof ApiError) return `the API server answered HTTP ${error.code}`;
  return deadline.aborted ? `no answer from the API server for ${DEADLINE_MS / 1000} s` : messageOf(error);
}
