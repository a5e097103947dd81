import type { Labels, PersistentVolume, PersistentVolumeClaim, Pod } from '@tutti/kube';
import {
  CSI_DRIVER,
  HOSTNAME,
  mounting,
  storageClass,
  volume,
  volumeClaim,
  withScratch,
  ZONE,
} from '../../../test/claims-fixtures.ts';
import { ModelClaims, ownedBy, podsWith, put, Trial } from '../../../test/model-claims.ts';
import { ModelCluster, modelNode, modelPod } from '../../../test/model-cluster.ts';
import { plan } from '../plan.ts';
import { problemOf } from '../problem.ts';

let claims: ModelClaims;
let cluster: ModelCluster;

beforeEach(() => {
  claims = new ModelClaims();
  cluster = new ModelCluster(
    ['a1', 'a2', 'b1'].map((name) => modelNode(name, {}, { [ZONE]: name.charAt(0) })),
  );
});

const BOUND = { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } };
const USER = modelPod('user', {}, mounting('data'));
const trial = (view = cluster.view(), members?: Pod[]): Trial =>
  new Trial(claims.filters.all[0]!, view, members);

function bind(name: string, on?: Labels, spec: PersistentVolumeClaim['spec'] = {}, labels?: Labels): void {
  put(claims.volumeClaims, volumeClaim('default', name, { volumeName: name, ...spec }), BOUND);
  const draft = volume(name, on, { claimRef: { namespace: 'default', name } });
  put(claims.volumes, { ...draft, status: { phase: 'Bound' } }, { labels });
}

function offer(name: string, on: Labels, spec: PersistentVolume['spec'] = {}, labels?: Labels): void {
  const draft = volume(name, on, { storageClassName: 'local', ...spec });
  put(claims.storageClasses, storageClass('local'));
  put(claims.volumes, { ...draft, status: { phase: 'Available' } }, { labels });
}

function installDriver(count?: number, topologyKeys?: string[]): void {
  for (const name of cluster.view().nodes.keys()) {
    const drivers = [{ name: CSI_DRIVER, nodeID: name, allocatable: { count }, topologyKeys }];
    put(claims.csiNodes, { metadata: { name }, spec: { drivers } });
  }
}

test('a pod with no claim asks for nothing', () => {
  const pod = modelPod('plain', {}, { volumes: [{ name: 'tmp', emptyDir: {} }] });
  expect(trial().ledger.needsOf(pod)).toBeUndefined();
});

test.each<[string, Partial<PersistentVolumeClaim> | undefined, object?]>([
  ['does not exist', undefined],
  ['is being deleted', {}, { deletionTimestamp: '2026-01-01T00:00:00Z' }],
  ['has lost its volume', { status: { phase: 'Lost' } }],
  ['is not bound, and has no StorageClass', {}],
  ['is not bound, and its StorageClass gone does not exist', { spec: { storageClassName: 'gone' } }],
  ['is not yet bound by StorageClass eager', { spec: { storageClassName: 'eager' } }],
  ['is not yet bound to PersistentVolume disk', { spec: { volumeName: 'disk' } }],
  ['is bound to a volume that does not exist', { spec: { volumeName: 'disk' } }, BOUND],
])('a pod is blocked by a claim that %s', (cause, claim, metadata = {}) => {
  put(claims.storageClasses, storageClass('eager', { volumeBindingMode: 'Immediate' }));
  if (claim) put(claims.volumeClaims, { ...volumeClaim('default', 'data', {}), ...claim }, metadata);
  expect(trial().ledger.needsOf(USER)?.blocked).toBe(`PersistentVolumeClaim data ${cause}`);
});

describe('a bound claim', () => {
  test("keeps its pods to the volume's node affinity", () => {
    bind('data', { [ZONE]: 'a' });
    expect(trial().nodesFor(USER)).toEqual(['a1', 'a2']);
    expect(trial().refusal(USER, 'b1')).toBe('out of reach of PersistentVolumeClaim data');
    expect(trial().ledger.needsOf(USER)).toMatchObject({ shared: false, unjudged: [] });
  });

  test.each([ZONE, 'failure-domain.beta.kubernetes.io/zone'])(
    'heeds the label %s, on nodes with a zone',
    (key) => {
      cluster.putNode(modelNode('nowhere', {}));
      bind('data', undefined, {}, { [key]: 'b__c' });
      expect(trial().nodesFor(USER)).toEqual(['b1', 'nowhere']);
    },
  );

  test('to an in-tree disk needs no beta label on the node, unlike one to a CSI volume', () => {
    const on = { 'failure-domain.beta.kubernetes.io/zone': 'b' };
    bind('data', on);
    expect(trial().nodesFor(USER)).toEqual([]);
    put(claims.volumes, volume('data', on, { csi: undefined, awsElasticBlockStore: { volumeID: 'vol-1' } }));
    expect(trial().nodesFor(USER)).toEqual(['b1']);
  });

  test('that is ReadWriteOncePod has one pod, and is free once that is left out', () => {
    bind('data', undefined, { accessModes: ['ReadWriteOncePod'] });
    expect(trial().place(podsWith(2, mounting('data')))).toEqual(['a1', undefined]);
    cluster.putPod(modelPod('holder', {}, { ...mounting('data'), nodeName: 'b1' }));
    expect(trial().refusal(USER, 'a1')).toMatch('another pod has PersistentVolumeClaim data');
    expect(trial(cluster.view().withoutAll(() => true)).nodesFor(USER)).toHaveLength(3);
  });
});

describe('static volumes', () => {
  test('are each taken once, and given back by the undo', () => {
    for (const node of ['a2', 'b1']) offer(node, { [HOSTNAME]: node });
    const [search, pods] = [trial(), podsWith(3, withScratch('local'))];
    expect(search.place(pods)).toEqual(['a2', 'b1', undefined]);
    expect(search.refusal(pods[2]!, 'a2')).toBe('no free volume of StorageClass local');
    expect(new Set(pods.map((pod) => search.ledger.needsOf(pod)?.id)).size).toBe(1);
    search.undo();
    expect(search.nodesFor(pods[2]!)).toEqual(['a2', 'b1']);
  });

  test('are not promised twice: a nominated pod has taken its own', () => {
    for (const node of ['a2', 'b1']) offer(node, { [HOSTNAME]: node });
    const [first, second] = podsWith(2, withScratch('local'));
    expect(trial(cluster.view().with([{ pod: first!, node: 'a2' }])).nodesFor(second!)).toEqual(['b1']);
  });

  test('are not free once a claim names them', () => {
    for (const node of ['a2', 'b1']) offer(node, { [HOSTNAME]: node });
    put(claims.volumeClaims, volumeClaim('default', 'quicker', { volumeName: 'a2' }), BOUND);
    expect(trial().nodesFor(modelPod('user', {}, withScratch('local')))).toEqual(['b1']);
  });

  test.each<[string, PersistentVolume['spec'], Labels?]>([
    ['size', { capacity: { storage: '1G' } }],
    ['access mode', { accessModes: ['ReadWriteOnce'] }],
    ['volume mode', { volumeMode: 'Block' }],
    ['VolumeAttributesClass', { volumeAttributesClassName: 'gold' }],
    ['class', { storageClassName: 'other' }],
    ['claim', { claimRef: { namespace: 'default', name: 'other' } }],
    ['label', {}, { tier: 'slow' }],
  ])('with another %s do not match', (_, spec, labels = { tier: 'fast' }) => {
    const selector = { matchLabels: { tier: 'fast' } };
    put(claims.volumeClaims, volumeClaim('default', 'data', { storageClassName: 'local', selector }));
    offer('right', { [ZONE]: 'b' }, {}, { tier: 'fast' });
    offer('wrong', { [ZONE]: 'a' }, spec, labels);
    expect(trial().nodesFor(USER)).toEqual(['b1']);
  });

  test('go smallest first, so that a large one is left for a large claim', () => {
    offer('large', { [HOSTNAME]: 'a1' }, { capacity: { storage: '9Gi' } });
    offer('small', { [HOSTNAME]: 'a1' });
    const resources = { requests: { storage: '5Gi' } };
    put(claims.volumeClaims, volumeClaim('default', 'data', { storageClassName: 'local', resources }));
    expect(trial().place([...podsWith(1, withScratch('local')), USER])).toEqual(['a1', 'a1']);
  });

  test('pin the pods that share a claim, to the one that is set aside for it if any', () => {
    for (const zone of 'ab') offer(zone, { [ZONE]: zone });
    put(claims.volumeClaims, volumeClaim('default', 'data', { storageClassName: 'local' }));
    const search = trial();
    search.place(podsWith(1, mounting('data')));
    expect(search.nodesFor(USER)).toEqual(['a1', 'a2']);
    expect(search.ledger.needsOf(USER)?.shared).toBe(true);
    offer('b', { [ZONE]: 'b' }, { claimRef: { namespace: 'default', name: 'data' } });
    expect(trial().nodesFor(USER)).toEqual(['b1']);
  });
});

describe('a volume that is yet to be provisioned', () => {
  const dynamic = storageClass('dynamic', { provisioner: CSI_DRIVER });
  const claim = volumeClaim('default', 'data', {
    storageClassName: 'dynamic',
    accessModes: ['ReadWriteOnce'],
  });

  beforeEach(() => {
    put(claims.storageClasses, dynamic);
    put(claims.volumeClaims, claim);
  });

  test("is kept to its class's allowedTopologies", () => {
    const allowedTopologies = [{ matchLabelExpressions: [{ key: ZONE, values: ['b'] }] }];
    put(claims.storageClasses, { ...dynamic, allowedTopologies });
    expect(trial().nodesFor(USER)).toEqual(['b1']);
  });

  test('is kept to the node that the scheduler has selected', () => {
    put(claims.volumeClaims, claim, { annotations: { 'volume.kubernetes.io/selected-node': 'a2' } });
    expect(trial().nodesFor(USER)).toEqual(['a2']);
  });

  test.each([
    [[ZONE], ['a1', 'a2']],
    [[HOSTNAME], ['a1']],
    [[], ['a1', 'a2', 'b1']],
  ])('of a driver with the topology %j is shared on %j', (keys, nodes) => {
    installDriver(undefined, keys);
    const search = trial();
    search.place(podsWith(1, mounting('data')));
    expect(search.nodesFor(USER)).toEqual(nodes);
    expect(search.ledger.needsOf(USER)?.unjudged).toEqual([]);
  });

  test.each([ZONE, HOSTNAME])('for a file share is not kept to one %s of its driver', (key) => {
    installDriver(undefined, [key]);
    put(claims.volumeClaims, volumeClaim('default', 'data', { storageClassName: 'dynamic' }));
    const search = trial();
    search.place(podsWith(1, mounting('data')));
    expect(search.nodesFor(USER)).toHaveLength(3);
    expect(search.ledger.needsOf(USER)?.unjudged).toEqual([expect.stringMatching('which nodes')]);
  });

  test('is unjudged if it is shared and no node has its driver, or if its driver reports capacity', () => {
    const unjudged = (...others: Pod[]): readonly string[] | undefined =>
      trial(cluster.view(), [USER, ...others]).ledger.needsOf(USER)?.unjudged;
    expect(unjudged()).toEqual([]);
    expect(unjudged(...podsWith(1, mounting('data')))).toEqual([expect.stringMatching('which nodes')]);
    put(claims.csiDrivers, { metadata: { name: CSI_DRIVER }, spec: { storageCapacity: true } });
    expect(unjudged()).toEqual(['the storage capacity of StorageClass dynamic']);
    expect(trial().nodesFor(USER)).toHaveLength(3);
  });

  test("gets the default class if it is ephemeral, and must then be the pod's own", () => {
    const pod = modelPod('user', {}, withScratch());
    const annotations = { 'storageclass.kubernetes.io/is-default-class': 'true' };
    put(claims.storageClasses, dynamic, { annotations });
    expect(trial().nodesFor(pod)).toHaveLength(3);
    const made = volumeClaim('default', 'user-scratch', { storageClassName: 'dynamic' });
    put(claims.volumeClaims, made, ownedBy('an-earlier-pod'));
    expect(trial().ledger.needsOf(pod)?.blocked).toMatch('user-scratch was not made for the pod');
    put(claims.volumeClaims, made, ownedBy('user'));
    expect(trial().nodesFor(pod)).toHaveLength(3);
  });

  test("counts against the attach limit, beside other namespaces' volumes", () => {
    installDriver(2);
    put(claims.volumes, volume('theirs', undefined, { claimRef: { namespace: 'other', name: 'theirs' } }));
    cluster.putPod(
      modelPod('foreign', {}, { ...mounting('theirs'), nodeName: 'a1' }, { namespace: 'other' }),
    );
    const search = trial();
    expect(search.place(podsWith(4, withScratch('dynamic')))).toEqual(['a1', 'a2', 'a2', 'b1']);
    expect(search.refusal(USER, 'a1')).toBe(`too many volumes of ${CSI_DRIVER} on a node`);
    search.undo();
    expect(search.place(podsWith(3, mounting('data'), 'sharing'))).toEqual(['a1', 'a1', 'a1']);
  });
});

describe('members with a named claim each', () => {
  const names = ['first', 'second', 'third'];
  const members = names.map((name) => modelPod(name, {}, mounting(name)));
  const request = { members, required: 3, bound: [], minResources: {} };
  const shapes = (): string[] =>
    problemOf(request, cluster.view(), claims.filters.all).shapes.map(({ pods }) =>
      pods.map(({ metadata }) => metadata.name).join(),
    );

  test('are searched as one, but for a member whose volume is set aside', () => {
    for (const name of names)
      put(claims.volumeClaims, volumeClaim('default', name, { storageClassName: 'local' }));
    for (const node of ['a1', 'a2']) offer(node, { [HOSTNAME]: node });
    expect(shapes()).toEqual(['first,second,third']);
    expect(plan(request, cluster.view(), claims.filters.all)).toMatchObject({ fits: false, placed: 2 });
    offer('b1', { [HOSTNAME]: 'b1' }, { claimRef: { namespace: 'default', name: 'first' } });
    expect(shapes()).toEqual(['first', 'second,third']);
    const planned = plan(request, cluster.view(), claims.filters.all);
    expect(planned.fits && planned.nodes.get('first')).toBe('b1');
  });

  test('are searched as one if their volumes are in one zone, and no other pod has them', () => {
    for (const name of names) bind(name, { [ZONE]: name === 'first' ? 'b' : 'a' });
    expect(shapes()).toEqual(['first', 'second,third']);
    cluster.putPod(modelPod('holder', {}, { ...mounting('third'), nodeName: 'a1' }));
    expect(shapes()).toEqual(names);
  });
});

test('only a change that matters is told', () => {
  bind('data');
  const told: string[] = [];
  claims.filters.subscribe(({ of }) => told.push(of));
  bind('data', undefined, { resources: { requests: { storage: '2Gi' } } }, { team: 'vision' });
  expect(told).toEqual([]);
  claims.volumeClaims.put('default/data', undefined);
  expect(told).toEqual(['volume']);
});
