import type { PodSpec } from '@tutti/kube';
import { resourcesOf, requestsOf } from './resources.ts';

const cpu = (amount: string, restartPolicy?: string) => ({
  name: 'c',
  restartPolicy,
  resources: { requests: { cpu: amount } },
});

test.each<[string, Partial<PodSpec>, number | undefined]>([
  ['nothing', {}, undefined],
  ['containers add up', { containers: [cpu('1100m'), cpu('1.1')] }, 2200],
  [
    'the largest init container counts, if it is larger',
    { containers: [cpu('1')], initContainers: [cpu('3'), cpu('2')] },
    3000,
  ],
  [
    'a sidecar runs beside the containers',
    { containers: [cpu('1')], initContainers: [cpu('1', 'Always')] },
    2000,
  ],
  [
    'and beside later init containers',
    { containers: [cpu('1')], initContainers: [cpu('1', 'Always'), cpu('3')] },
    4000,
  ],
  ['but not earlier ones', { containers: [cpu('1')], initContainers: [cpu('3'), cpu('1', 'Always')] }, 3000],
  [
    'overhead comes on top',
    { containers: [cpu('1')], initContainers: [cpu('2')], overhead: { cpu: '250m' } },
    2250,
  ],
  ["the pod's own request wins", { containers: [cpu('1')], resources: { requests: { cpu: '4' } } }, 4000],
])('%s', (_, spec, expected) => {
  expect(requestsOf({ containers: [], ...spec })).toEqual({ cpu: expected, pods: 1 });
});

test('amounts are rounded up, and zero or rubbish is none', () => {
  expect(resourcesOf({ cpu: '0.0001', memory: '1Ki', a: 0, b: 'x', c: 2 })).toEqual({
    cpu: 1,
    memory: 1024,
    c: 2,
  });
});

test.each<[string, string, string, string | undefined, number]>([
  ['growing', '3', '1', 'Deferred', 3000],
  ['shrinking', '1', '2', undefined, 2000],
  ['refused', '3', '1', 'Infeasible', 1000],
])('a resize that is %s', (_, wanted, actual, reason, expected) => {
  const status = {
    conditions: reason ? [{ type: 'PodResizePending', status: 'True', reason }] : [],
    containerStatuses: [{ ...cpu(actual), image: '', imageID: '', ready: true, restartCount: 0 }],
  };
  expect(requestsOf({ containers: [cpu(wanted)] }, status).cpu).toBe(expected);
});
