import type { Pod } from '@tutti/kube';
import { crashedOnApiRoute, isKnownToLackApi, ROUTE_ADDED_KEY } from './api-route.ts';

test.each([
  ['daskdev/dask:2021.7.2', true],
  ['mirror.example:5000/daskdev/dask:2.30.0', true],
  ['ghcr.io/dask/dask:2022.5.0-py3.9', true],
  ['ghcr.io/dask/dask:2022.05.1', false],
  ['ghcr.io/dask/dask:2023.1.0', false],
  ['ghcr.io/dask/dask:latest', false],
  ['example.com/team/dask:1.0.0', false],
])('whether the tag of %s shows that it lacks the API', (image, expected) => {
  expect(isKnownToLackApi(image)).toBe(expected);
});

const MISSING = "ModuleNotFoundError: No module named 'distributed.http.scheduler.api'";

test.each([
  ['the missing route', 'now', MISSING, true],
  ['another missing module', 'now', "ModuleNotFoundError: No module named 'bokeh'", false],
  ['an earlier template', 'before', MISSING, false],
  ['a route that the user listed', undefined, MISSING, false],
])('whether a crash on %s calls for dropping the route', (_, added, message, expected) => {
  const containerStatuses = [{ name: 'dask', lastState: { terminated: { exitCode: 1, message } } }];
  const pod = { metadata: { annotations: { [ROUTE_ADDED_KEY]: added } }, status: { containerStatuses } };
  expect(crashedOnApiRoute(pod as unknown as Pod, 'dask', 'now')).toBe(expected);
});
