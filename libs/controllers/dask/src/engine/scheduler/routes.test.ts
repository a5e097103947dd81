import { ROUTES_VARIABLE as name, withApiRoute } from './routes.ts';

const API = 'distributed.http.scheduler.api';
const DEFAULTS = [
  'scheduler.prometheus',
  'scheduler.info',
  'scheduler.json',
  'health',
  'proxy',
  'statics',
].map((route) => `distributed.http.${route}`);

test.each([
  [undefined, DEFAULTS],
  ['[]', []],
  [`["my.routes", "${API}"]`, ['my.routes']],
  [" ['distributed.http.health', 'my.routes',]\n", ['distributed.http.health', 'my.routes']],
])("the API's route, and no other, is added to the list %j", (value, others) => {
  const other = { name: 'OTHER', value: '1' };
  expect(withApiRoute(value ? [other, { name, value }] : [other])).toEqual([
    { name, value: JSON.stringify([API, ...others]) },
    other,
  ]);
});

test.each([
  { value: '$(ROUTES)' },
  { value: '["$(ROUTE)"]' },
  { valueFrom: { configMapKeyRef: { name: 'a', key: 'b' } } },
])('a value that cannot be read here is left alone: %j', (source) =>
  expect(withApiRoute([{ name, ...source }])).toEqual([{ name, ...source }]),
);
