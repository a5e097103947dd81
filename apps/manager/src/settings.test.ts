import { expect, test } from '@jest/globals';
import { runtimeOptions, selectControllers } from './settings.ts';

const known = [
  { name: 'a', kinds: [{ namespaced: true }] },
  { name: 'b', kinds: [{ namespaced: true }] },
  { name: 'nodes', kinds: [{ namespaced: false }] },
].map(({ name, kinds }) => ({ name, kinds, reconcilers: [{ name }] }));
const select = (list, namespaces?) =>
  selectControllers(known, { controllers: list.split(','), namespaces }).map(({ name }) => name);

test.each([
  ['*', undefined, ['a', 'b', 'nodes']],
  ['b,a', undefined, ['a', 'b']],
  ['*,-b', undefined, ['a', 'nodes']],
  ['*', ['team'], ['a', 'b']],
])('--controllers=%s with namespaces %j runs %j', (list, namespaces, names) => {
  expect(select(list, namespaces)).toEqual(names);
});

test.each([
  ['*,-c', undefined, 'unknown controller "-c" in --controllers; the controllers are a, b, nodes'],
  ['-a', undefined, 'selects nothing'],
  ['a,-a', undefined, 'both names a and leaves it out'],
  ['*,nodes', ['team'], 'nodes cannot run with --namespaces'],
])('--controllers=%s with namespaces %j is refused', (list, namespaces, message) => {
  expect(() => select(list, namespaces)).toThrow(message);
});

const electing = {
  leaderElect: true,
  leaderElectionLeaseDuration: 15_000,
  leaderElectionRenewDeadline: 10_000,
  leaderElectionRetryPeriod: 2000,
};

test("the lease is in the pod's namespace unless one is named, and each process has its own identity", () => {
  const [own, named] = [electing, { ...electing, leaderElectionNamespace: 'named' }].map(
    (flags) => runtimeOptions(flags, 'own').election,
  );
  expect([own.namespace, named.namespace, own.identity === named.identity]).toEqual(['own', 'named', false]);
});

test.each([
  [{}, undefined, 'needs --leader-election-namespace'],
  [{ leaderElectionRenewDeadline: 15_000 }, 'own', 'lease-duration must be longer'],
  [{ leaderElectionRetryPeriod: 9000 }, 'own', 'longer than 1.2 times'],
])('an election with %j is refused', (flags, namespace, message) => {
  expect(() => runtimeOptions({ ...electing, ...flags }, namespace)).toThrow(message);
});
