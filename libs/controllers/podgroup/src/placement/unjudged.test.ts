import type { Pod, PodSpec } from '@tutti/kube';
import { HOSTNAME, ModelCluster, modelPod } from '../../test/model-cluster.ts';
import { apart, gang, gpuNode, near, outcome, requestOf } from '../../test/model-plan.ts';
import type { ClaimFilter } from './claim-filter.ts';
import { plan } from './plan.ts';

const MANY = Array.from({ length: 500 }, (_, index) => index + 1);
const LONG = { wanted: 'v'.repeat(63) };
const labels = { ...Object.fromEntries(MANY.map((index) => [`key-${index}`, 'v'])), ...LONG };
const withPorts = (ports: number[]): Partial<PodSpec> => ({
  containers: [{ name: 'c', ports: ports.map((port) => ({ containerPort: port, hostPort: port })) }],
});
const repelling = (apps: string[][]): Partial<PodSpec> => ({
  affinity: {
    podAntiAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: apps.map((values) => ({
        topologyKey: HOSTNAME,
        labelSelector: { matchExpressions: [{ key: 'gang', operator: 'In', values }] },
      })),
    },
  },
});
const volumes = MANY.map((index) => ({
  name: `v${index}`,
  persistentVolumeClaim: { claimName: `claim-${index}` },
}));
const claiming: ClaimFilter = {
  open: () => ({
    needsOf: ({ spec }) => spec.volumes && { id: '', unjudged: [] },
    refusal: () => undefined,
    assume: () => () => undefined,
  }),
};
const large = (spec: Partial<PodSpec>, metadata = {}): Pod =>
  modelPod('large', {}, { nodeName: 'a', ...spec }, metadata);

test.each<[string, Pod, Partial<PodSpec>, string?]>([
  ['labels, for a gang with a term', large({}, { labels }), apart(), 'labels'],
  ['labels, for a gang with none', large({}, { labels }), {}, undefined],
  ['labels in another namespace', large({}, { labels, namespace: 'other' }), apart(), undefined],
  ['terms', large(repelling(MANY.map((index) => [`app-${index}`]))), {}, 'anti-affinity'],
  ['ports, for a gang with one', large(withPorts(MANY)), withPorts([500]), 'host ports'],
  ['ports on another node', large({ ...withPorts(MANY), nodeName: 'b' }), withPorts([500]), undefined],
  ['volumes, for a gang with one', large({ volumes }), { volumes: volumes.slice(-1) }, 'volumes'],
  ['volumes, for a gang with none', large({ volumes }), {}, undefined],
])("what is unjudged of a pod's many %s", (_, other, spec, part) => {
  const model = new ModelCluster([gpuNode('a', 0)], [other]);
  const planned = () => plan(requestOf(gang(1, {}, spec)), model.view(), [claiming]);
  expect(planned()).toMatchObject({ unjudged: part ? [`all the ${part} of a very large pod`] : [] });
  model.removePod(other);
  expect(planned()).toMatchObject({ unjudged: [] });
});

test('a term that is too large does not hide the ones after it', () => {
  const other = large(repelling([MANY.map((index) => `app-${index}`), ['g']]));
  expect(outcome(new ModelCluster([gpuNode('a', 0), gpuNode('b', 0)], [other]), gang(1, {}))).toBe('b');
});

test('a gang does not wait for ever for a pod whose label was cut', () => {
  const model = new ModelCluster([gpuNode('a', 0), gpuNode('b', 0)]);
  const members = gang(1, {}, near(HOSTNAME, { matchLabels: LONG }));
  const before = plan(requestOf(members), model.view(), []);
  const answers: boolean[] = [];
  model.cache.subscribe((change) => answers.push(!before.fits && before.isEasedBy(change, model.view())));
  model.putPod(large({ nodeName: 'b' }, { labels }));
  expect([answers, outcome(model, members)]).toEqual([[true], 'b']);
});
