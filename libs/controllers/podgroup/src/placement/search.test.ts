import type { Pod } from '@tutti/kube';
import { ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import { gang, outcome, requestOf } from '../../test/model-plan.ts';
import { tightFit } from '../../test/tight-fit.ts';
import { plan } from './plan.ts';
import { problemOf } from './problem.ts';
import { verify } from './verify.ts';

const times = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index));
const podsOf = (sizes: Record<string, number>[]): Pod[] =>
  sizes.map((size, index) => modelPod(`m${index}`, size));

const RACK = { key: 'rack', required: true };
const MIXED = [...gang(10, { cpu: 4 }, {}, 'x'), ...gang(20, { cpu: 3 }, {}, 'y')];
/** One too few, which no bound shows. */
const MISFITS = times(11, (index) => modelNode(`a${index}`, { cpu: `${9000 + 90 * index}m` }, { rack: 'a' }));

describe('a large gang of several kinds of pod', () => {
  test.each([0, 29, 85])('is placed where it only just fits (seed %i)', (seed) => {
    const { sizes, nodes } = tightFit(seed);
    const [request, view] = [requestOf(podsOf(sizes)), new ModelCluster(nodes).view()];
    const result = plan(request, view, []);
    expect(result.fits && verify(request, result.nodes, view, [])).toMatchObject({ fits: true });
  });

  test.each<[string, number[], number]>([
    ['the sum of the room', [3, 4], 10],
    ['the places for its smallest', [6, 7], 11],
  ])('is not searched for where %s rules it out', (_, cpus, cpu) => {
    const members = cpus.flatMap((each) => gang(each < 6 ? 30 : 12, { cpu: each }, {}, `m${each}-`));
    const nodes = times(20, (index) => modelNode(`n${index}`, { cpu }));
    const result = plan(requestOf(members), new ModelCluster(nodes).view(), []);
    expect(result).toMatchObject({ fits: false, isCutShort: false });
  });

  test('keeps its message through a retry that fails', () => {
    const message = outcome(MISFITS, MIXED, { topology: RACK });
    expect(message).toMatch(/within one rack: not enough cpu; .* the search goes on$/);
    expect(outcome(MISFITS, MIXED, { topology: RACK, retry: 1 })).toBe(message);
  });

  test('finds the rack that holds it after one that takes long to rule out', () => {
    const taints = [{ key: 'second-choice', effect: 'PreferNoSchedule' }];
    const fitting = times(10, (index) => modelNode(`b${index}`, { cpu: 10 }, { rack: 'b' }, { taints }));
    expect(outcome([...MISFITS, ...fitting], MIXED, { topology: RACK })).toMatch(/^(b\d){30}$/);
  });
});

describe('on 1,000 nodes, members that all differ', () => {
  const view = new ModelCluster(times(1000, (index) => modelNode(`n${index}`, { memory: 4000 }))).view();

  test('in size are planned as a few sizes, and overfill no node', () => {
    const members = podsOf(times(600, (index) => ({ memory: 1000 + index })));
    expect(problemOf(requestOf(members), view, []).shapes.length).toBeLessThanOrEqual(100);
    const result = plan(requestOf(members), view, []);
    if (!result.fits) throw new Error(result.message);
    const after = view.with(members.map((pod) => ({ pod, node: result.nodes.get(pod.metadata.uid)! })));
    expect([...result.nodes.values()].filter((node) => after.freeOn(node).memory! < 0)).toEqual([]);
  });

  test('in tolerations are told to be more alike, unless each has a node of its own', () => {
    const planOf = (specOf: (index: number) => object) =>
      plan(requestOf(times(501, (index) => modelPod(`m${index}`, {}, specOf(index)))), view, []);
    expect(planOf((index) => ({ tolerations: [{ key: `k${index}` }] }))).toMatchObject({
      message: expect.stringContaining('make them more alike') as string,
    });
    expect(planOf((index) => ({ nodeSelector: { 'kubernetes.io/hostname': `n${index}` } })).fits).toBe(true);
  });
});
