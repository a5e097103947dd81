import { expect, test } from '@jest/globals';
import { modelNode, modelPod } from '../../test/model-cluster.ts';
import { modelGang, modelLookups, modelMembers } from '../../test/model-gang.ts';
import { selects } from '../cluster/labels.ts';
import { HOSTNAME } from '../cluster/nodes.ts';
import { nextDomainChoice, readDomainChoice } from './domains.ts';
import { shapesOf } from './shapes.ts';
import { volumeTermsOf } from './volume-terms.ts';

const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';
const shapes = (members, more = {}, lookups = modelLookups()) =>
  shapesOf(modelGang(members, more), lookups, { limit: Infinity });
const term = (topologyKey, matchLabels) => ({ topologyKey, labelSelector: { matchLabels } });
const rules = (of, ...terms) => ({ affinity: { [of]: { [REQUIRED]: terms } } });
const termsOf = (shape, of) => shape.scheduling.affinity[of]?.[REQUIRED];
const isIn = (key, ...values) => ({ key, operator: 'In', values });

test("members that differ only in what does not place them are one shape, with nothing of the user's to run", () => {
  const resources = { requests: { cpu: '500m', memory: '1Ki', 'example.com/gpu': '1' } };
  const tolerations = [{ key: 'gpu', operator: 'Exists' }];
  const members = modelMembers(3, {
    containers: [{ name: 'main', image: 'secret', command: ['secret'], resources }],
    initContainers: [{ name: 'init', resources: { requests: { cpu: '2' } } }],
    overhead: { cpu: '100m' },
    serviceAccountName: 'secret',
    volumes: [{ name: 'secret', emptyDir: {} }],
    nodeSelector: { pool: 'gpu' },
    tolerations,
  });
  const all = shapes(members);
  expect(all).toMatchObject([{ count: 3, scheduling: { nodeSelector: { pool: 'gpu' }, tolerations } }]);
  expect(all[0].container.resources).toEqual({
    requests: { cpu: '2100m', memory: '1024', 'example.com/gpu': '1' },
    limits: { 'example.com/gpu': '1' },
  });
  expect(JSON.stringify(all)).not.toMatch(/secret|worker|train/);
  expect(shapes(members.toReversed())).toEqual(all);
});

test('a rule between members selects just what stands for those members, and nothing of another gang', () => {
  const apart = rules('podAntiAffinity', term('zone', { role: 'server' }));
  const members = [...modelMembers(2, apart, 'server'), ...modelMembers(3)];
  const [servers, workers] = shapes(members).sort((a, b) => a.count - b.count);
  const [{ labelSelector }, ...wider] = termsOf(servers, 'podAntiAffinity');
  expect([servers, workers].map((shape) => selects(labelSelector, shape))).toEqual([true, false]);
  expect(wider).toEqual([]);
  const others = shapes(members, { id: 'podgroup:default/other' });
  expect(others.some((shape) => selects(labelSelector, shape))).toBe(false);
});

test("a rule about other pods names the member's namespace, and keeps none out of more than one node", () => {
  const [near] = shapes(modelMembers(1, rules('podAffinity', term('zone', { app: 'db' }))));
  expect(termsOf(near, 'podAffinity')).toEqual([{ ...term('zone', { app: 'db' }), namespaces: ['default'] }]);
  const terms = [term('zone', { app: 'db' }), term(HOSTNAME, { app: 'db' })];
  const [apart] = shapes(modelMembers(1, rules('podAntiAffinity', ...terms)));
  expect(termsOf(apart, 'podAntiAffinity')).toEqual([{ ...terms[1], namespaces: ['default'] }]);
});

test('only spread that is required, and counts members, is carried over', () => {
  const spread = (whenUnsatisfiable, app) => ({ ...term('zone', { app }), maxSkew: 1, whenUnsatisfiable });
  const topologySpreadConstraints = [
    { ...spread('DoNotSchedule', 'train'), minDomains: 3 },
    spread('ScheduleAnyway', 'train'),
    spread('DoNotSchedule', 'db'),
  ];
  const [shape] = shapes(modelMembers(3, { topologySpreadConstraints }));
  expect(shape.scheduling.topologySpreadConstraints).toMatchObject([{ topologyKey: 'zone', minDomains: 3 }]);
  expect(selects(shape.scheduling.topologySpreadConstraints[0].labelSelector, shape)).toBe(true);
});

test("the host network's ports become host ports, and anti-affinity", () => {
  const containers = [{ name: 'main', ports: [{ containerPort: 29500 }] }];
  const [shape] = shapes(modelMembers(2, { hostNetwork: true, containers }));
  expect(shape.container.ports).toMatchObject([{ hostPort: 29500 }]);
  const [{ topologyKey, labelSelector }] = termsOf(shape, 'podAntiAffinity');
  expect([topologyKey, selects(labelSelector, shape)]).toEqual([HOSTNAME, true]);
});

test("a volume's zone narrows each term of the member's node affinity", () => {
  const nodeSelectorTerms = [
    { matchExpressions: [isIn('pool', 'a')] },
    {},
    { matchExpressions: [isIn('pool', 'b')] },
  ];
  const members = modelMembers(1, {
    affinity: { nodeAffinity: { [REQUIRED]: { nodeSelectorTerms } } },
    volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }],
  });
  const state = {
    claims: { byKey: new Map([['default/data', { volumeName: 'disk' }]]) },
    volumes: { byKey: new Map([['disk', { zones: { 'failure-domain.beta.kubernetes.io/zone': 'x__y' } }]]) },
  };
  const [shape] = shapes(
    members,
    {},
    { ...modelLookups(), volumeTermsOf: (pod) => volumeTermsOf(pod, state) },
  );
  const inZone = isIn('topology.kubernetes.io/zone', 'x', 'y');
  expect(termsOf(shape, 'nodeAffinity').nodeSelectorTerms).toEqual(
    ['a', 'b'].map((pool) => ({ matchExpressions: [isIn('pool', pool), inZone] })),
  );
});

test('a required topology keeps them together, or where the bound members are', () => {
  const topology = { key: 'rack', required: true };
  const [open] = shapes(modelMembers(2), { topology });
  const [{ topologyKey, labelSelector }] = termsOf(open, 'podAffinity');
  expect([topologyKey, selects(labelSelector, open)]).toEqual(['rack', true]);

  const bound = [modelPod('first', {}, { nodeName: 'n' })];
  const [settled] = shapes(
    modelMembers(2),
    { topology, bound },
    modelLookups([modelNode('n', {}, { rack: 'a' })]),
  );
  expect(termsOf(settled, 'nodeAffinity').nodeSelectorTerms).toEqual([
    { matchExpressions: [isIn('rack', 'a')] },
  ]);
  expect(termsOf(settled, 'podAffinity')).toBeUndefined();

  const [preferred] = shapes(modelMembers(2), { topology: { key: 'rack', required: false } });
  expect(termsOf(preferred, 'podAffinity')).toBeUndefined();
});

test('one pod can match all affinity terms, as the scheduler demands', () => {
  const topology = { key: 'rack', required: true };
  const [toDb, toOwn] = [term('zone', { app: 'db' }), term('zone', { role: 'worker' })];
  for (const terms of [[toDb], [toDb, toOwn]]) {
    const [shape] = shapes(modelMembers(2, rules('podAffinity', ...terms)), { topology });
    expect(termsOf(shape, 'podAffinity')).toEqual(
      terms.map((each) => ({ ...each, namespaces: ['default'] })),
    );
  }
  const [own] = shapes(modelMembers(2, rules('podAffinity', toOwn)), { topology });
  expect(termsOf(own, 'podAffinity').map(({ labelSelector }) => selects(labelSelector, own))).toEqual([
    true,
    true,
  ]);
});

test('a gang for one node is one pod', () => {
  expect(shapes(modelMembers(3), { topology: { key: HOSTNAME, required: true } })).toMatchObject([
    { count: 1, container: { resources: { requests: { cpu: '3000m' } } } },
  ]);
});

test('a gang that gets nowhere tries a new domain, then each that it can use, then any again', () => {
  const gang = modelGang(modelMembers(2), { topology: { key: 'rack', required: true } });
  const tainted = modelNode('c', {}, { rack: 'c' }, { taints: [{ key: 'other', effect: 'NoSchedule' }] });
  const { nodes } = modelLookups([...['b', 'a'].map((rack) => modelNode(rack, {}, { rack })), tainted]);
  let choice;
  expect(Array.from({ length: 4 }, () => (choice = nextDomainChoice(gang, nodes.values(), choice)))).toEqual([
    { operator: 'NotIn', values: ['a', 'b'] },
    { operator: 'In', values: ['a'] },
    { operator: 'In', values: ['b'] },
    undefined,
  ]);
  for (const text of ['{', '{"operator":"In","values":["a b"]}'])
    expect(readDomainChoice(text)).toBeUndefined();
});
