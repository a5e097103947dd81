import { isKnownToLackApi } from './api-route.ts';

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
