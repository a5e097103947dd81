import { ROUTES_VARIABLE as name, withApiRoute } from './routes.ts';

const OURS = [
  'scheduler.api',
  'scheduler.prometheus',
  'scheduler.info',
  'scheduler.json',
  'health',
  'proxy',
  'statics',
].map((route) => `distributed.http.${route}`);

test.each([
  [undefined, []],
  ['[]', []],
  ['["my.routes"]', ['my.routes']],
  [" ['distributed.http.health', 'my.routes',]\n", ['my.routes']],
])("the API is added to the default routes and to the user's %j", (value, extra) => {
  const other = { name: 'OTHER', value: '1' };
  expect(withApiRoute(value ? [other, { name, value }] : [other])).toEqual([
    { name, value: JSON.stringify([...OURS, ...extra]) },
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
