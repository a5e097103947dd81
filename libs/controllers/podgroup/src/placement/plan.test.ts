import type { Node, Pod, PodSpec } from '@tutti/kube';
import { HOSTNAME, ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import { apart, gang, GPU, gpuNode, near, OURS, outcome, requestOf, spread } from '../../test/model-plan.ts';
import type { ClusterView } from '../cluster/view.ts';
import type { ClaimFilter } from './claim-filter.ts';
import { plan } from './plan.ts';
import { hasAffinityTo } from './pod-affinity.ts';
import type { PlacementRequest, Shortfall } from './request.ts';
import { verify } from './verify.ts';

describe('packing', () => {
  test('fills the fullest node first', () => {
    const model = new ModelCluster(
      [gpuNode('a', 8), gpuNode('b', 8), gpuNode('c', 8)],
      [modelPod('other', { [GPU]: 6 }, { nodeName: 'c' })],
    );
    expect(outcome(model, gang(4, { [GPU]: 1 }))).toBe('ccaa');
  });

  test('keeps a pod with no GPU off GPU nodes, or else puts it where they are used up', () => {
    const members = [...gang(1, { cpu: 1 }, {}, 'launcher'), ...gang(1, { [GPU]: 8 })];
    const nodes = [modelNode('a', { cpu: 2, [GPU]: 4 }), gpuNode('b', 8)];
    expect(outcome([...nodes, modelNode('c', { cpu: 99 })], members)).toBe('cb');
    expect(outcome(nodes, members)).toBe('bb');
  });

  test('takes a node with network interfaces to spare before one with GPUs', () => {
    const nic = 'vpc.amazonaws.com/pod-eni';
    const nodes = [modelNode('a', { cpu: 8, [GPU]: 8, [nic]: 50 }), modelNode('b', { cpu: 8, [nic]: 100 })];
    expect(outcome(nodes, gang(1, { cpu: 1 }))).toBe('b');
  });

  test.each<Node['spec']>([
    { taints: [{ key: 'node.kubernetes.io/not-ready', effect: 'NoSchedule' }] },
    { taints: [{ key: 'node.kubernetes.io/unreachable', effect: 'NoExecute' }] },
    { unschedulable: true },
  ])('leaves a node with %j for last, even if the pods tolerate it', (spec) => {
    const nodes = [gpuNode('a', 1, {}, spec), gpuNode('b', 2)];
    expect(outcome(nodes, gang(3, { [GPU]: 1 }))).toMatch('room for 2 of 3');
    expect(outcome(nodes, gang(3, { [GPU]: 1 }, { tolerations: [{ operator: 'Exists' }] }))).toBe('bba');
  });

  test('finds an arrangement that best fit misses', () => {
    const members = [...gang(2, { cpu: 4 }, {}, 'x'), ...gang(4, { cpu: 3 }, {}, 'y')];
    const nodes = outcome([modelNode('a', { cpu: 10 }), modelNode('b', { cpu: 10 })], members);
    expect([nodes.slice(0, 2), [...nodes.slice(2)].sort().join('')]).toEqual(['ab', 'aabb']);
  });

  test('keeps the nominations that are still good, and places as many more as fit', () => {
    const members = gang(4, { [GPU]: 1 }).map((pod, index) => ({
      ...pod,
      status: { nominatedNodeName: ['gone', 'b'][index] },
    }));
    const model = new ModelCluster([gpuNode('a', 2), gpuNode('b', 1)], members);
    expect(outcome(model, members, { required: 2 })).toBe('aba-');
  });
});

describe('soft wishes come before packing', () => {
  const nodes = [
    gpuNode('a', 4, { zone: '1' }),
    gpuNode('b', 8, { zone: '2' }),
    gpuNode('c', 9, { zone: '1' }),
  ];
  const preferring = (topologyKey: string, labelSelector: object) => ({
    preferredDuringSchedulingIgnoredDuringExecution: [
      { weight: 1, podAffinityTerm: { topologyKey, labelSelector } },
    ],
  });
  const preference = { matchExpressions: [{ key: 'zone', operator: 'In', values: ['2'] }] };

  test.each<[string, Partial<PodSpec>, string]>([
    ['none', {}, 'aaa'],
    [
      'a node',
      {
        affinity: {
          nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 1, preference }] },
        },
      },
      'bbb',
    ],
    [
      'near a pod',
      { affinity: { podAffinity: preferring(HOSTNAME, { matchLabels: { app: 'db' } }) } },
      'ccc',
    ],
    ['apart', { affinity: { podAntiAffinity: preferring(HOSTNAME, OURS) } }, 'abc'],
    ['spread', spread('zone', { whenUnsatisfiable: 'ScheduleAnyway' }), 'abb'],
  ])('%s', (_, spec, expected) => {
    const model = new ModelCluster(nodes, [modelPod('db', {}, { nodeName: 'c' }, { labels: { app: 'db' } })]);
    expect(outcome(model, gang(3, { [GPU]: 1 }, spec))).toBe(expected);
  });

  test('PreferNoSchedule', () => {
    const tainted = gpuNode('a', 1, {}, { taints: [{ key: 'slow', effect: 'PreferNoSchedule' }] });
    expect(outcome([tainted, gpuNode('b', 2)], gang(3, { [GPU]: 1 }))).toBe('bba');
  });
});

describe('rules', () => {
  test('a namespaceSelector looks at the labels of namespaces', () => {
    const other = modelPod('other', {}, { nodeName: 'a' }, { namespace: 'team' });
    const model = new ModelCluster([gpuNode('a', 1), gpuNode('b', 2)], [other]);
    const members = gang(
      1,
      { [GPU]: 1 },
      apart({ labelSelector: {}, namespaceSelector: { matchLabels: { noisy: 'yes' } } }),
    );
    expect(outcome(model, members)).toBe('a');
    model.putNamespace('team', { noisy: 'yes' });
    expect(outcome(model, members)).toBe('b');
  });

  test('matchLabelKeys leaves out the pods of another revision', () => {
    const old = modelPod('old', {}, { nodeName: 'a' }, { labels: { gang: 'g', index: 'old' } });
    const model = new ModelCluster([gpuNode('a', 1), gpuNode('b', 0)], [old]);
    expect(outcome(model, gang(1, { [GPU]: 1 }, spread(HOSTNAME)))).toMatch('topology spread');
    expect(outcome(model, gang(1, { [GPU]: 1 }, spread(HOSTNAME, { matchLabelKeys: ['index'] })))).toBe('a');
  });

  const using = (port: object, more: object = {}) => ({
    name: 'c',
    ports: [{ containerPort: 80, ...port }],
    ...more,
  });
  test.each<[string, Partial<PodSpec>, boolean]>([
    ['any address', { containers: [using({ hostPort: 80 })] }, false],
    ['another address', { containers: [using({ hostPort: 80, hostIP: '127.0.0.2' })] }, true],
    ['another protocol', { containers: [using({ hostPort: 80, protocol: 'UDP' })] }, true],
    ['no host port', { containers: [using({})] }, true],
    ['the host network', { containers: [using({})], hostNetwork: true }, false],
    ['an init container', { initContainers: [using({ hostPort: 80 })] }, true],
    ['a sidecar', { initContainers: [using({ hostPort: 80 }, { restartPolicy: 'Always' })] }, false],
  ])('a port of %s', (_, spec, fits) => {
    const other = modelPod(
      'other',
      {},
      { nodeName: 'a', containers: [using({ hostPort: 80, hostIP: '127.0.0.1' })] },
    );
    expect(outcome(new ModelCluster([gpuNode('a', 0)], [other]), gang(1, {}, spec)) === 'a').toBe(fits);
  });

  test('a required topology is that of the bound members, or else the tightest', () => {
    const nodes = [
      gpuNode('a', 8, { rack: '1' }),
      gpuNode('b', 1, { rack: '2' }),
      gpuNode('c', 2, { rack: '3' }),
    ];
    const [members, topology] = [gang(2, { [GPU]: 1 }), { key: 'rack', required: true }];
    const boundTo = (nodeName: string) => ({ topology, bound: [modelPod('bound', {}, { nodeName })] });
    expect(outcome(nodes, members, { topology })).toBe('cc');
    expect(outcome(nodes, members, boundTo('a'))).toBe('aa');
    expect(outcome(nodes, members, boundTo('b'))).toBe(`room for 2 of 3 within one rack: not enough ${GPU}`);
    expect(outcome(nodes, members, { topology, minResources: { [GPU]: 3 } })).toBe('aa');
  });

  test('affinity is to the pods that a required term selects', () => {
    const [[follower], [other]] = [gang(1, {}, near('zone')), gang(1, {})];
    expect([hasAffinityTo(follower!, other!), hasAffinityTo(other!, follower!)]).toEqual([true, false]);
  });
});

describe('a shortfall', () => {
  const nodes = [modelNode('a', { cpu: 1 }), modelNode('b', { [GPU]: 1 })];
  const blocking: ClaimFilter = {
    open: () => ({
      needsOf: () => ({ id: '', blocked: 'the claim does not exist', unjudged: [] }),
      refusal: () => undefined,
      assume: () => () => undefined,
    }),
  };

  test.each<[Pod[], Partial<PlacementRequest>, string]>([
    [gang(1, { cpu: 1, [GPU]: 2 }), {}, `room for 0 of 1: not enough ${GPU}`],
    [gang(1, { cpu: 1, [GPU]: 1 }), {}, `room for 0 of 1: not enough cpu, ${GPU}`],
    [
      gang(1, {}, { nodeSelector: { a: 'b' } }),
      {},
      'room for 0 of 1: no node passes their selectors and tolerations',
    ],
    [gang(1, {}), { minResources: { cpu: 2000 } }, 'no room for minResources: not enough cpu'],
    [gang(1, {}, spread('zone')), {}, 'room for 0 of 1: nodes lack the label zone of their topology spread'],
    [
      gang(1, {}, near(HOSTNAME, { matchLabels: { a: 'b' } })),
      {},
      'room for 0 of 1: no pod matches their pod affinity',
    ],
    [
      gang(1, {}),
      { topology: { key: 'rack', required: true } },
      'room for 0 of 1 within one rack: no node has the label rack',
    ],
  ])('names its cause (%#)', (members, more, message) => {
    expect(outcome(nodes, members, more)).toBe(message);
  });

  test('asks for no nodes where a claim is missing', () => {
    expect(plan(requestOf(gang(2, {})), new ModelCluster(nodes).view(), [blocking])).toMatchObject({
      message: 'room for 0 of 2: the claim does not exist',
      lacksNodes: false,
    });
  });

  test.each<[string, Pod[]]>([
    ['GPUs', gang(3, { cpu: 1, [GPU]: 8 })],
    ['GPUs beside a launcher', [...gang(1, { cpu: 1 }, {}, 'launcher'), ...gang(3, { cpu: 1, [GPU]: 8 })]],
    ['nodes to be apart on', gang(4, { cpu: 1 }, apart())],
    ['room in one zone', gang(8, { cpu: 1, [GPU]: 1 }, spread('zone'))],
  ])('of %s is not eased by a small pod that comes and goes', (_, members) => {
    const model = new ModelCluster([
      gpuNode('a', 8, { zone: '1' }),
      gpuNode('b', 8, { zone: '1' }),
      gpuNode('c', 1, { zone: '2' }),
    ]);
    const small = (nodeName: string) =>
      modelPod(nodeName, { cpu: 1 }, { nodeName }, { labels: { app: 'web' } });
    model.putPod(small('a'));
    const shortfall = plan(requestOf(members), model.view(), []) as Shortfall;
    const answers: boolean[] = [];
    model.cache.subscribe((change) => answers.push(shortfall.isEasedBy(change, model.view())));
    model.removePod(small('a'));
    model.putPod(small('c'));
    model.removePod(small('c'));
    model.putNode(gpuNode('d', 8, { zone: '2' }));
    expect(answers).toEqual([false, false, false, true]);
  });
});

describe('on 1,000 nodes', () => {
  const model = new ModelCluster(
    Array.from({ length: 1000 }, (_, index) =>
      gpuNode(`n${index}`, index < 980 ? 2 : 3, {
        zone: String(Math.floor(index / 250)),
        rack: String(Math.floor(index / 20)),
      }),
    ),
  );

  /** A filter that refuses nothing, and counts how often a node is looked at. */
  function looksAt(run: (view: ClusterView, filters: ClaimFilter[]) => unknown): number {
    let looks = 0;
    const ledger = {
      needsOf: () => ({ id: '', unjudged: [] }),
      refusal: () => void looks++,
      assume: () => () => undefined,
    };
    expect(run(model.view(), [{ open: () => ledger }])).toMatchObject({ fits: true });
    return looks;
  }

  test.each<[string, Partial<PodSpec>]>([
    ['no constraint', {}],
    ['anti-affinity', apart()],
    ['a spread over zones', spread('zone')],
    ['a spread over nodes', spread(HOSTNAME)],
  ])('1,000 pods with %s cost a few looks each', (_, spec) => {
    const request = requestOf(gang(1000, { [GPU]: 1 }, spec));
    expect(looksAt((view, filters) => plan(request, view, filters))).toBeLessThan(5000);
  });

  test('pods with affinity to each other find the one rack that holds them', () => {
    expect(outcome(model, gang(60, { [GPU]: 1 }, near('rack')))).toMatch(/^(n9[89]\d){60}$/);
  });

  test('verify looks at the given nodes alone', () => {
    const request = requestOf(gang(2, { [GPU]: 1 }, apart()));
    const nodes = new Map(request.members.map(({ metadata }, index) => [metadata.uid, `n${index}`]));
    expect(looksAt((view, filters) => verify(request, nodes, view, filters))).toBeLessThan(10);
  });
});
