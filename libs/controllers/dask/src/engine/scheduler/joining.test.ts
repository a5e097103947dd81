import type { Container } from '@tutti/kube';
import type { DominoSpec } from '../../apis/domino/kind.ts';
import { schedulerArgs } from '../../apis/domino/templates.ts';
import { joiningOf } from './joining.ts';
import { withApiRoute } from './routes.ts';

const dominos = (httpApi: boolean, schedulerPort = 8786) => ({
  args: schedulerArgs({ scheduler: { httpApi }, schedulerPort, dashboardPort: 8787 } as DominoSpec),
});

test.each<[string, Partial<Container>, Partial<Container>, boolean]>([
  ['the variable of routes', { env: withApiRoute([]) }, {}, true],
  ["Domino's launcher", dominos(true), dominos(false), true],
  ['memory', { resources: { limits: { memory: '1Gi' } } }, {}, true],
  ['another variable', { env: withApiRoute([{ name: 'A', value: '1' }]) }, {}, false],
  ["Domino's port", dominos(true), dominos(true, 9999), false],
  ["a user's script", { args: ['python', '-c', 'one'] }, { args: ['python', '-c', 'two'] }, false],
])('workers fit both of two schedulers that differ in %s', (_, running, wanted, expected) => {
  expect(joiningOf({ name: 'dask', ...running }) === joiningOf({ name: 'dask', ...wanted })).toBe(expected);
});
