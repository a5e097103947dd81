import type { IncomingMessage } from 'node:http';

/** One request that reached the proxy. */
export interface ProxiedRequest {
  method: string;
  path: string;
  query: Record<string, string>;
  headers: IncomingMessage['headers'];
  watch: boolean;
  /** When it arrived, by `performance.now()`. */
  at: number;
  /** The status that the caller was sent, once there is one. */
  code?: number;
}

/** Picks requests. What is left out matches anything. */
export interface RequestMatch {
  method?: string;
  /** A part of the path, or a pattern for it. The query is not included. */
  path?: string | RegExp;
  /** True for watches only, false for everything but watches. */
  watch?: boolean;
  /** Any further test. */
  where?: (request: ProxiedRequest) => boolean;
}

export function describeIncoming({ method = 'GET', url = '/', headers }: IncomingMessage): ProxiedRequest {
  const { pathname, searchParams } = new URL(url, 'https://127.0.0.1');
  const query = Object.fromEntries(searchParams);
  const watch = query.watch === 'true' || query.watch === '1';
  return { method, path: pathname, query, headers, watch, at: performance.now() };
}

export function matches(request: ProxiedRequest, { method, path = '', watch, where }: RequestMatch): boolean {
  return (
    (method === undefined || method === request.method) &&
    (watch === undefined || watch === request.watch) &&
    (typeof path === 'string' ? request.path.includes(path) : request.path.search(path) >= 0) &&
    (where?.(request) ?? true)
  );
}
