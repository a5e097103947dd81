import { childMetadata } from './inheritance.ts';

const handedDown = (entries) => childMetadata({ metadata: { labels: entries, annotations: entries } });

test.each([
  ['applyset.kubernetes.io/part-of', 'applyset-abc-v1'],
  ['kubectl.kubernetes.io/last-applied-configuration', '{}'],
  ['argocd.argoproj.io/tracking-id', 'app:/Kind:team/name'],
  ['kustomize.toolkit.fluxcd.io/name', 'apps'],
  ['helm.toolkit.fluxcd.io/namespace', 'team'],
  ['kapp.k14s.io/app', '123'],
  ['meta.helm.sh/release-name', 'team'],
  ['helm.sh/resource-policy', 'keep'],
  ['app.kubernetes.io/managed-by', 'Helm'],
  ['tutti.operator/revision', 'abc'],
])('%s stays on the owner', (key, value) => {
  expect(handedDown({ [key]: value })).toEqual({ labels: {}, annotations: {} });
});

test.each([
  ['team', 'data'],
  ['app.kubernetes.io/instance', 'team'],
  ['app.kubernetes.io/managed-by', 'a-notebook'],
  ['helm.sh/chart', 'dask-1'],
  ['notfluxcd.io/name', 'x'],
])('%s is handed down', (key, value) => {
  expect(handedDown({ [key]: value })).toEqual({ labels: { [key]: value }, annotations: { [key]: value } });
});

test('what the spec sets for the child wins, whatever its key', () => {
  const own = { labels: { team: 'other', 'kapp.k14s.io/app': 'asked-for' } };
  expect(childMetadata({ metadata: { labels: { team: 'data' } } }, own).labels).toEqual(own.labels);
});
