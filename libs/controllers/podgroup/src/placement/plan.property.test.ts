import type { Node, Pod, PodSpec } from '@tutti/kube';
import fc from 'fast-check';
import { mostPlaced, type Scene } from '../../test/brute-force.ts';
import { HOSTNAME, ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import type { ClusterChange } from '../cluster/view.ts';
import { plan } from './plan.ts';
import type { PlacementRequest } from './request.ts';
import { verify } from './verify.ts';

const RUNS = { seed: 1, numRuns: Number(process.env.TUTTI_PLAN_TRIALS ?? 100), unbiased: true };
const GPU = 'nvidia.com/gpu';

const sometimes = <T>(arbitrary: fc.Arbitrary<T>, odds = 3): fc.Arbitrary<T | undefined> =>
  fc.oneof({ weight: odds, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary });
const apps = fc.constantFrom('x', 'x', 'y');
const termFields = {
  topologyKey: fc.constantFrom('zone', 'zone', HOSTNAME),
  labelSelector: apps.map((app) => ({ matchLabels: { app } })),
};
const terms = fc
  .array(fc.record({ ...termFields, namespaces: sometimes(fc.constant(['default', 'other'])) }), {
    minLength: 1,
    maxLength: 2,
  })
  .map((each) => ({ requiredDuringSchedulingIgnoredDuringExecution: each }));
const spread = fc.record({
  ...termFields,
  whenUnsatisfiable: fc.constant('DoNotSchedule'),
  maxSkew: fc.constantFrom(1, 1, 2),
  minDomains: sometimes(fc.constantFrom(2, 3), 5),
  nodeAffinityPolicy: sometimes(fc.constant('Ignore')),
  nodeTaintsPolicy: sometimes(fc.constant('Honor')),
});

const templates = fc
  .record({
    app: apps,
    cpu: fc.constantFrom(1, 1, 2, 3),
    gpus: fc.constantFrom(0, 0, 0, 1),
    hostPort: sometimes(fc.constant(80), 7),
    nodeSelector: sometimes(fc.constant({ zone: 'a' }), 6),
    tolerations: sometimes(fc.constant([{ operator: 'Exists' }])),
    affinity: fc.record({ podAffinity: sometimes(terms, 4), podAntiAffinity: sometimes(terms, 5) }),
    topologySpreadConstraints: sometimes(
      fc.uniqueArray(spread, { minLength: 1, maxLength: 2, selector: (each) => each.topologyKey }),
      2,
    ),
  })
  .map(({ app, cpu, gpus, hostPort, ...rest }) => {
    const resources = { requests: { cpu: String(cpu), [GPU]: String(gpus) } };
    const containers = [{ name: 'main', resources, ports: [{ containerPort: 80, hostPort }] }];
    return { labels: { app }, spec: { ...rest, containers } as Partial<PodSpec> };
  });

const nodes = fc
  .record({
    cpu: fc.constantFrom(2, 3, 4, 6, 8),
    gpus: fc.constantFrom(0, 2, 2),
    zone: fc.constantFrom('a', 'a', 'a', 'b', 'b', 'b', 'c', undefined),
    rack: fc.constantFrom('1', '2'),
    unschedulable: sometimes(fc.constant(true), 9),
  })
  .map(
    ({ cpu, gpus, zone, rack, unschedulable }) =>
      (index: number): Node =>
        modelNode(`n${index}`, { cpu, [GPU]: gpus }, { rack, ...(zone && { zone }) }, { unschedulable }),
  );

const others = fc
  .record({
    template: templates,
    node: fc.nat(3).map((index) => `n${index}`),
    namespace: fc.constantFrom('default', 'default', 'other'),
    state: fc.constantFrom('bound', 'bound', 'terminating', 'nominated'),
  })
  .map(({ template: { labels, spec }, node, namespace, state }) => (index: number): Pod => {
    const deletionTimestamp = state === 'terminating' ? '2026-01-01T00:00:00Z' : undefined;
    const metadata = { labels, namespace, deletionTimestamp, uid: JSON.stringify(spec) };
    return state === 'nominated'
      ? modelPod(`o${index}`, {}, spec, metadata, { nominatedNodeName: node })
      : modelPod(`o${index}`, {}, { ...spec, nodeName: node }, metadata);
  });

const cases = fc
  .record({
    nodes: fc.array(nodes, { minLength: 2, maxLength: 4 }),
    others: fc.array(others, { maxLength: 3 }),
    roles: fc.array(fc.tuple(templates, fc.integer({ min: 1, max: 3 })), { minLength: 1, maxLength: 3 }),
    spare: fc.constantFrom(0, 0, 0, 1),
    topology: sometimes(fc.record({ key: fc.constant('rack'), required: fc.boolean() })),
    nominations: sometimes(fc.array(fc.nat(3), { maxLength: 5 })),
  })
  .map((drawn) => {
    const members = drawn.roles
      .flatMap(([template, count]) => Array.from({ length: count }, () => template))
      .slice(0, 5)
      .map(({ labels, spec }, index) => {
        const nominee = drawn.nominations?.[index];
        const status = nominee === undefined ? {} : { nominatedNodeName: `n${nominee}` };
        return modelPod(`m${index}`, {}, spec, { labels: { ...labels, index: String(index) } }, status);
      });
    const { topology } = drawn;
    const scene: Scene = {
      nodes: drawn.nodes.map((node, index) => node(index)),
      others: drawn.others.map((pod, index) => pod(index)),
      members,
      topology: topology?.required ? topology.key : undefined,
    };
    const required = Math.max(members.length - drawn.spare, 1);
    const request: PlacementRequest = { members, required, bound: [], minResources: {}, topology };
    return { scene, request };
  });

const modelOf = ({ nodes, others, members }: Scene): ModelCluster =>
  new ModelCluster(nodes, [...others, ...members]);

test('a plan places as many members as brute force can, on nodes that the filters accept', () => {
  let fitting = 0;
  fc.assert(
    fc.property(cases, ({ scene, request }) => {
      const view = modelOf(scene).view();
      const [result, most] = [plan(request, view, []), mostPlaced(scene)];
      expect(result.fits).toBe(most >= request.required);
      if (!result.fits) return;
      fitting++;
      expect([result.nodes.size, mostPlaced(scene, result.nodes)]).toEqual([most, most]);
      expect(verify(request, result.nodes, view, [])).toBeDefined();
      const shuffled = { ...scene, nodes: scene.nodes.toReversed(), others: scene.others.toReversed() };
      const again = plan({ ...request, members: scene.members.toReversed() }, modelOf(shuffled).view(), []);
      expect(again).toEqual(result);
    }),
    RUNS,
  );
  expect(fitting / RUNS.numRuns).toBeGreaterThan(0.2);
  expect(fitting / RUNS.numRuns).toBeLessThan(0.8);
});

test('verify agrees with brute force on any assignment', () => {
  fc.assert(
    fc.property(cases, fc.array(fc.nat(3), { minLength: 5 }), ({ scene, request }, picks) => {
      const nodes = new Map(
        scene.members.map(({ metadata }, index) => [metadata.uid, `n${picks[index]! % scene.nodes.length}`]),
      );
      const holds = verify(request, nodes, modelOf(scene).view(), []) !== undefined;
      expect(holds).toBe(mostPlaced(scene, nodes) === nodes.size);
    }),
    RUNS,
  );
});

test('no change that makes a gang fit goes unnoticed', () => {
  const steps = fc.array(fc.tuple(fc.nat(3), fc.nat(4), others, nodes), { minLength: 8, maxLength: 8 });
  let eased = 0;
  fc.assert(
    fc.property(cases, steps, ({ scene, request }, changes) => {
      const model = modelOf(scene);
      const pods = new Map(scene.others.map((pod, index) => [index, pod]));
      let shortfall = plan(request, model.view(), []);
      let isEased = false;
      model.cache.subscribe((change: ClusterChange) => {
        isEased ||= !shortfall.fits && shortfall.isEasedBy(change, model.view());
      });
      for (const [kind, index, pod, node] of changes) {
        if (kind === 0) model.putNode(node(index));
        else if (kind === 1 && index === 0) model.removeNode('n0');
        else if (kind === 1) model.putPod(pods.set(index, pod(index)).get(index)!);
        else if (pods.has(index)) model.removePod(pods.get(index)!);
        const now = plan(request, model.view(), []);
        if (now.fits && !shortfall.fits) {
          expect(isEased).toBe(true);
          eased++;
        }
        if (isEased || shortfall.fits) [shortfall, isEased] = [now, false];
      }
    }),
    RUNS,
  );
  expect(eased / RUNS.numRuns).toBeGreaterThan(0.1);
});
