import type { EnvVar } from '@tutti/kube';

export const ROUTES_VARIABLE = 'DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES';
export const API_ROUTE = 'distributed.http.scheduler.api';

/** Setting the variable replaces Dask's own list, so that list is repeated here. */
const DEFAULT_ROUTES = [
  'distributed.http.scheduler.prometheus',
  'distributed.http.scheduler.info',
  'distributed.http.scheduler.json',
  'distributed.http.health',
  'distributed.http.proxy',
  'distributed.http.statics',
];

/**
 * A scheduler's environment with the HTTP API switched on, beside the user's routes or else the default ones.
 * A value that is not a plain list, such as a reference to a ConfigMap, is left as the user wrote it.
 */
export function withApiRoute(env: readonly EnvVar[]): EnvVar[] {
  const users = env.findLast(({ name }) => name === ROUTES_VARIABLE);
  const listed = users ? parseRoutes(users.value ?? '') : DEFAULT_ROUTES;
  if (!listed) return [...env];
  const value = JSON.stringify([...new Set([API_ROUTE, ...listed])]);
  return [{ name: ROUTES_VARIABLE, value }, ...env.filter(({ name }) => name !== ROUTES_VARIABLE)];
}

/** Dask reads the value as a Python literal: either kind of quotes, and perhaps a comma at the end. */
function parseRoutes(text: string): string[] | undefined {
  const list = text.trim();
  if (!list.startsWith('[') || !list.endsWith(']')) return undefined;
  const items = list
    .slice(1, -1)
    .split(',')
    .map((item) => item.trim())
    .filter(Boolean);
  return items.every((item) => /^(["'])[\w.]+\1$/.test(item))
    ? items.map((item) => item.slice(1, -1))
    : undefined;
}
