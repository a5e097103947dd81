import type { Pod, PodSpec } from '@tutti/kube';
import { HOSTNAME, ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import { dueForRelease, nodeSelectorFor } from './release.ts';
import type { Topology } from './request.ts';

const NODES = ['a1', 'a2', 'b1', 'b2'].map((name) => modelNode(name, {}, { zone: name.charAt(0) }));
const IN_ONE_ZONE = { key: 'zone', required: true };

const spread = (more: object = {}, ...keys: string[]): Partial<PodSpec> => ({
  topologySpreadConstraints: ['zone', ...keys].map((topologyKey) => ({
    topologyKey,
    maxSkew: 1,
    whenUnsatisfiable: 'DoNotSchedule',
    labelSelector: { matchLabels: { gang: 'g' } },
    ...more,
  })),
});

/** Each is a node's name: gated and nominated to it, or with `>` released, or with `=` bound. `?` has no plan. */
function gangOn(seats: string, spec: Partial<PodSpec>, topology?: Topology) {
  const pods = seats.split(' ').map((seat, index): Pod => {
    const [node, metadata] = [/\w+/.exec(seat)?.[0], { labels: { gang: 'g' } }];
    if (seat.startsWith('=')) return modelPod(`m${index}`, {}, { ...spec, nodeName: node }, metadata);
    const schedulingGates = seat.startsWith('>') ? [] : [{ name: 'gate' }];
    return modelPod(`m${index}`, {}, { ...spec, schedulingGates }, metadata, { nominatedNodeName: node });
  });
  const [members, bound] = [
    pods.filter((pod) => !pod.spec.nodeName),
    pods.filter((pod) => pod.spec.nodeName),
  ];
  const gated = members.filter((pod) => pod.spec.schedulingGates?.length);
  return { gated, gang: { members, bound, topology }, view: new ModelCluster(NODES, pods).view() };
}

test.each<[string, string, Partial<PodSpec>, Topology | undefined, object]>([
  ['nothing for a preferred topology', 'a1 a2', {}, { key: 'zone', required: false }, {}],
  ['the planned value of a required one', 'b1 b2', {}, IN_ONE_ZONE, { zone: 'b' }],
  ["the bound members' value for a late one", '? =b1', {}, IN_ONE_ZONE, { zone: 'b' }],
  ["its siblings' value for one with no room", '? b1', {}, IN_ONE_ZONE, { zone: 'b' }],
  ['nothing against its own selector', '? =b1', { nodeSelector: { zone: 'a' } }, IN_ONE_ZONE, {}],
  ['nothing where no order breaks the skew', 'a1 b1', spread(), undefined, {}],
  ['the domain where some order does', 'a1 a2 b1 b2', spread(), undefined, { zone: 'a' }],
  ['only the zone if that is enough', 'a1 a2 b1 b2', spread({}, HOSTNAME), undefined, { zone: 'a' }],
  ['the node too if not', 'a1 a1 a2 b1 b2', spread({}, HOSTNAME), undefined, { zone: 'a', [HOSTNAME]: 'a1' }],
  ['nothing that would leave fewer than minDomains', 'a1 a2 b1 b2', spread({ minDomains: 2 }), undefined, {}],
])('a member is narrowed to %s', (_, seats, spec, topology, expected) => {
  const { gated, gang, view } = gangOn(seats, spec, topology);
  expect(nodeSelectorFor(gated[0]!, gang, view)).toEqual(expected);
});

test.each<[string, object, string]>([
  ['a1 a2 b1 b2', {}, 'a1 a2 b1 b2'],
  ['a1 a2 b1 b2', { minDomains: 2 }, 'a1 b1'],
  ['a1 a2 b1 b2', { nodeAffinityPolicy: 'Ignore' }, 'a1 b1'],
  ['=a1 a2 >b1 b2', { minDomains: 2 }, ''],
  ['=a1 a2 =b1 b2', { minDomains: 2 }, 'a2 b2'],
  ['a1 a1 b1 b1', { minDomains: 2 }, 'a1 a1 b1 b1'],
])('of members on %s with a spread of %j, those on "%s" are released', (seats, more, expected) => {
  const { gated, gang, view } = gangOn(seats, spread(more));
  const due = dueForRelease(gated, gang, view);
  expect(due.map(({ status }) => status?.nominatedNodeName).join(' ')).toBe(expected);
});
