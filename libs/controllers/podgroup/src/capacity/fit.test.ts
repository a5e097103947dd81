import fc from 'fast-check';
import { Capacity, type PodShape, spread } from './fit.ts';

const shape = (requests: PodShape['requests'], nodeSelector = {}): PodShape => ({
  id: JSON.stringify([requests, nodeSelector]),
  placement: JSON.stringify(nodeSelector),
  requests,
  constraints: { nodeSelector },
});
const roomOf = (...frees: PodShape['requests'][]) =>
  new Capacity(
    frees.map((free, index) => ({ info: { name: '', labels: { index: String(index) }, taints: [] }, free })),
  );

test('spreading places as many as there is room for, each on a node with the most places left', () => {
  fc.assert(
    fc.property(fc.array(fc.nat(9)), fc.nat(40), (places, count) => {
      const left = [...places];
      for (let pod = 0; pod < count && Math.max(...left) > 0; pod++) left[left.indexOf(Math.max(...left))]!--;
      const taken = spread(places, count);
      expect(places.map((each, node) => each - taken[node]!).sort()).toEqual(left.sort());
    }),
    { seed: 1 },
  );
});

test('the choosiest pods go first', () => {
  expect(roomOf({ cpu: 2 }, { cpu: 1 }).fit([shape({ cpu: 1 }), shape({ cpu: 2 })]).placed).toBe(2);
  expect(
    roomOf({ cpu: 1 }, { cpu: 1 }).fit([shape({ cpu: 1 }), shape({ cpu: 1 }, { index: '0' })]).placed,
  ).toBe(2);
});

test('what every node lacks is named, or else what any does', () => {
  const pod = shape({ cpu: 1, gpu: 1 });
  expect(roomOf({ cpu: 1 }, {}).fit([pod]).lacking).toEqual(['gpu']);
  expect(roomOf({ cpu: 1 }, { gpu: 1 }).fit([pod]).lacking).toEqual(['cpu', 'gpu']);
  expect(roomOf({ cpu: 1 }).fit([shape({ cpu: 1 }, { index: '9' })])).toMatchObject({
    placed: 0,
    lacking: [],
  });
});

test('a node that is overcommitted takes nothing from the others', () => {
  expect(roomOf({ cpu: -5 }, { cpu: 2 }).shortOf({ cpu: 2, gpu: 1 }, [shape({})])).toEqual(['gpu']);
});
