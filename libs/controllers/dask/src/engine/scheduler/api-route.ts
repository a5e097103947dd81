import type { Container, PodSpec } from '@tutti/kube';
import { commandLineOf } from '../pods.ts';
import { API_ROUTE, ROUTES_VARIABLE, withApiRoute } from './routes.ts';

/** Only Dask's own images are tagged with Dask's version. */
const DASK_RELEASE = /(?:^|\/)(?:daskdev|dask)\/dask(?:-notebook)?:(\d+)\.(\d+)\.(\d+)/;
const FIRST_WITH_API = [2022, 5, 1];

export function isKnownToLackApi(image: string): boolean {
  const version = DASK_RELEASE.exec(image)?.slice(1).map(Number) ?? [];
  const difference = version.map((part, index) => part - (FIRST_WITH_API[index] ?? 0)).find(Boolean);
  return difference !== undefined && difference < 0;
}

/** For `httpApi: true`. A scheduler whose image lacks a listed route does not start. */
export function withApi(spec: PodSpec, container: string): PodSpec {
  const containers = spec.containers.map((each) =>
    each.name === container && !isKnownToLackApi(each.image ?? '')
      ? { ...each, env: withApiRoute(each.env ?? []) }
      : each,
  );
  return { ...spec, containers };
}

/** Whether the container's variable or command switches the HTTP API on. */
export function listsApiRoute(container: Container | undefined): boolean {
  const routes = container?.env?.findLast(({ name }) => name === ROUTES_VARIABLE)?.value ?? '';
  return routes.includes(API_ROUTE) || commandLineOf(container).includes(API_ROUTE);
}
