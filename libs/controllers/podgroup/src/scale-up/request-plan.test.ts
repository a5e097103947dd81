import { expect, test } from '@jest/globals';
import { formatTime, isDnsSubdomain } from '@tutti/kube';
import { modelNode, modelPod } from '../../test/model-cluster.ts';
import { modelGang, modelLookups, modelMembers } from '../../test/model-gang.ts';
import { CURRENT } from '../apis.ts';
import { ANSWER_MS, planRequest } from './request-plan.ts';

const GANG = modelGang(modelMembers(3));
const plan = (existing, now = 0, gang = GANG) =>
  planRequest(CURRENT, gang, existing, modelLookups([modelNode('n', {}, { rack: 'a' })]), now);
const at = (ms) => formatTime(new Date(ms));
const stored = ({ wanted: { request } }, ...conditions) => ({
  ...request,
  metadata: { ...request.metadata, creationTimestamp: at(0) },
  status: { conditions: conditions.map((each) => ({ status: 'True', lastTransitionTime: at(0), ...each })) },
});
const nameOf = ({ wanted }) => wanted.request.metadata.name;

test('a request is for the quorum, and further members do not change it', () => {
  const first = plan([]);
  expect(first.wanted.request.spec.podSets).toEqual([
    { podTemplateRef: { name: first.wanted.templates[0].metadata.name }, count: 3 },
  ]);
  expect(plan([stored(first)], 0, modelGang(modelMembers(5), { required: 3 })).wanted).toEqual(first.wanted);
  expect(nameOf(plan([stored(first)], 0, modelGang(modelMembers(4))))).not.toBe(nameOf(first));
});

test("names are valid whatever the group's, and differ for a group that is made again", () => {
  const names = ['a', 'b'].map((uid) =>
    nameOf(plan([], 0, { ...GANG, group: { namespace: 'default', name: 'a.'.repeat(31) + 'a', uid } })),
  );
  expect(names.filter((name) => isDnsSubdomain(name) && name.length <= 63)).toHaveLength(2);
  expect(names[0]).not.toBe(names[1]);
});

test('a gang that no request can hold is told the limit', () => {
  const ofShapes = (length) => modelGang(Array.from({ length }, (_, cpu) => modelPod(`m${cpu}`, { cpu })));
  expect(plan([], 0, ofShapes(32)).wanted.templates).toHaveLength(32);
  expect(plan([], 0, ofShapes(33))).toEqual({
    answer: 'awaited',
    fallsShort: true,
    says: expect.stringContaining('at most 32'),
  });
});

test('one that nobody answers stays, and is reported', () => {
  const first = plan([]);
  expect(plan([stored(first)], 1000)).toEqual({ ...first, requeueAfterMs: ANSWER_MS - 1000 });
  expect(plan([stored(first)], ANSWER_MS)).toEqual({
    wanted: first.wanted,
    answer: 'overdue',
    fallsShort: false,
    says: expect.stringContaining('--enable-provisioning-requests'),
  });
});

test.each(['Failed', 'BookingExpired', 'CapacityRevoked'])(
  'after %s it is made again, later each time',
  (type) => {
    let current = plan([]);
    const earlier = [];
    for (const wait of [10_000, 20_000, 40_000]) {
      // A crash may have left the earlier ones.
      earlier.push(stored(current, { type: 'Provisioned' }, { type }));
      expect(plan(earlier, wait - 1)).toMatchObject({ wanted: current.wanted, requeueAfterMs: 1 });
      const next = plan(earlier, wait);
      expect(nameOf(next)).not.toBe(nameOf(current));
      expect(next.wanted.templates).toEqual(current.wanted.templates);
      current = next;
    }
  },
);

test('the autoscaler goes on looking for capacity, but a gang with a topology tries elsewhere', () => {
  const notFound = {
    type: 'Provisioned',
    status: 'False',
    reason: 'CapacityIsNotFound',
    message: 'x'.repeat(9999),
  };
  const later = plan([stored(plan([]), notFound)], 3600_000);
  expect(later.wanted).toEqual(plan([]).wanted);
  expect(later.says.length).toBeLessThan(300);

  const gang = { ...GANG, topology: { key: 'rack', required: true } };
  const moved = plan([stored(plan([], 0, gang), notFound)], 3600_000, gang);
  expect(JSON.stringify(moved.wanted.templates)).toContain(
    '{"key":"rack","operator":"NotIn","values":["a"]}',
  );
  expect(plan([stored(moved)], 0, gang).wanted).toEqual(moved.wanted);

  // With no other domain to try, the same request is not made again.
  const unlabelled = { ...GANG, topology: { key: 'row', required: true } };
  const first = plan([], 0, unlabelled);
  expect(plan([stored(first, notFound)], 3600_000, unlabelled).wanted).toEqual(first.wanted);
});
