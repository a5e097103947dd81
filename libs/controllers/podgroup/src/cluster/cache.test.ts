import type { Pod, PodSpec } from '@tutti/kube';
import fc from 'fast-check';
import { HOSTNAME, ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import { CURRENT, groupId } from '../apis.ts';
import { PLACEHOLDER_LABEL } from './occupant.ts';
import type { ClusterChange, ClusterView, Occupant } from './view.ts';

const NODES = [modelNode('a', { cpu: 100 }), modelNode('b', { cpu: 100 })];
const BOUND = { nodeName: 'a' };
const GATED = { schedulingGates: [{ name: 'gate' }] };
const NOMINATED = { nominatedNodeName: 'a' };
const DELETED = { deletionTimestamp: '2026-01-01T00:00:00Z' };
const PLACEHOLDER = { labels: { [PLACEHOLDER_LABEL]: 'g' } };
const REFUSED = { conditions: [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }] };

test.each<[string, Partial<PodSpec>, object, Pod['status'], string | undefined, boolean | undefined]>([
  ['bound', BOUND, {}, {}, 'bound', undefined],
  ['being deleted', BOUND, DELETED, {}, 'terminating', undefined],
  ['ended', BOUND, {}, { phase: 'Succeeded' }, undefined, undefined],
  ['new', {}, {}, {}, undefined, false],
  ['refused and nominated', {}, {}, { ...REFUSED, ...NOMINATED }, 'nominated', true],
  ['gated', GATED, {}, {}, undefined, undefined],
  ['gated and nominated', GATED, {}, NOMINATED, 'nominated', undefined],
  ['nominated and being deleted', {}, DELETED, NOMINATED, undefined, undefined],
  ['a placeholder', { ...BOUND, priority: -1 }, PLACEHOLDER, {}, undefined, undefined],
  ['only labelled as a placeholder', BOUND, PLACEHOLDER, {}, 'bound', undefined],
])('what is kept of a pod that is %s', (_, spec, metadata, status, state, isTried) => {
  const { cache } = new ModelCluster(NODES, [modelPod('p', { cpu: 1 }, spec, metadata, status)]);
  expect(cache.occupant('default/p')?.state).toBe(state);
  expect(cache.pendingPods().get('default/p')?.isTried).toBe(isTried);
  expect(cache.view().freeOn('a').cpu).toBe(state ? 99_000 : 100_000);
});

test('an update that changes nothing here is not announced, and leaves the view as it is', () => {
  const pod = modelPod('p', {}, BOUND, { labels: { [CURRENT.label]: 'g' } });
  const model = new ModelCluster(NODES, [pod]);
  const [changes, view]: [ClusterChange[], ClusterView] = [[], model.view()];
  model.cache.subscribe((change) => changes.push(change));
  model.putPod({ ...pod, status: { phase: 'Running' } });
  model.putNode({ ...NODES[0]!, status: { ...NODES[0]!.status, images: [{ names: ['example'] }] } });
  expect([changes, model.view() === view]).toEqual([[], true]);

  const [before] = model.cache.occupantsOfGroup(groupId(CURRENT, { namespace: 'default', name: 'g' }));
  model.removePod(pod);
  expect(changes).toEqual([{ of: 'occupant', before }]);
  expect([model.view() === view, model.view().nodes === view.nodes]).toEqual([false, true]);
});

test('like pods share their parts, and a huge pod leaves little behind', () => {
  const labels = Object.fromEntries(
    Array.from({ length: 5000 }, (_, index) => [`key-${index}`, 'v'.repeat(60)]),
  );
  const pods = ['p', 'q'].map((name) =>
    modelPod(name, { cpu: 1 }, BOUND, { labels: { ...labels, app: 'x' } }),
  );
  const [p, q] = new ModelCluster(NODES, pods).view().occupants();
  expect([p?.labels === q?.labels, p?.requests === q?.requests, p?.labels.app]).toEqual([true, true, 'x']);
  expect(JSON.stringify(p).length).toBeLessThan(5000);
});

test('after any history of changes and of views upon views, every lookup agrees with a plain list', () => {
  const step = fc.record({
    name: fc.constantFrom(...'pqrstu'),
    node: fc.constantFrom('a', 'b', undefined),
    app: fc.constantFrom('x', 'y'),
    repels: fc.constantFrom('x', 'y', undefined),
  });
  const history = fc.array(step, { maxLength: 25 });
  const keys = (occupants: Iterable<Occupant>) => Array.from(occupants, ({ uid }) => uid).sort();
  fc.assert(
    fc.property(history, history, (real, imagined) => {
      const model = new ModelCluster(NODES);
      const podOf = ({ name, node, app, repels }: (typeof real)[number]): Pod => {
        const terms = repels
          ? [{ topologyKey: HOSTNAME, labelSelector: { matchLabels: { app: repels } } }]
          : [];
        const affinity = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: terms } };
        return modelPod(name, { cpu: 1 }, { nodeName: node, affinity }, { labels: { app } });
      };
      for (const each of real) {
        model.putPod(podOf(each));
        // Builds what the next change must keep up to date.
        model.view().occupantsLabelled('app', 'x');
        model.view().freeOn('a');
      }
      const view = imagined.reduce(
        (below, each) =>
          each.node
            ? below.with([{ pod: podOf(each), node: each.node }])
            : below.withoutAll(({ uid }) => uid === each.name),
        model.view(),
      );
      const left = [...new Map([...real, ...imagined].map((each) => [each.name, each])).values()];
      const where = (test: (each: (typeof real)[number]) => boolean) =>
        left.flatMap((each) => (each.node && test(each) ? each.name : [])).sort();
      const onA = where(({ node }) => node === 'a');
      expect([keys(view.occupantsOf('a')), view.freeOn('a').cpu]).toEqual([onA, 1000 * (100 - onA.length)]);
      expect(keys(view.occupantsIn('default'))).toEqual(where(() => true));
      expect(keys(view.occupantsLabelled('app', 'x'))).toEqual(where(({ app }) => app === 'x'));
      const [term] = view.antiAffinityTerms({ app: 'y' });
      expect(keys(term ? view.occupantsWithTerm(term) : [])).toEqual(where(({ repels }) => repels === 'y'));
    }),
    { seed: 1 },
  );
});
