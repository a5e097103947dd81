import type { Node } from '@tutti/kube';
import { nodeInfoOf } from '../cluster/nodes.ts';
import { allows, type Constraints } from './node-constraints.ts';

const info = (spec = {}) =>
  nodeInfoOf({ metadata: { name: 'n', labels: { zone: 'a', rank: '5' } }, spec } as unknown as Node);
const where = (key: string, operator: string, ...values: string[]) => ({
  matchExpressions: [{ key, operator, values }],
});
const spot = { taints: [{ key: 'spot', value: 'yes', effect: 'NoExecute' }] };

test.each<[object, Constraints, boolean]>([
  [{}, { nodeSelector: { zone: 'b' } }, false],
  [{}, { terms: [where('zone', 'In', 'b'), where('rank', 'Lt', '6')] }, true],
  [{}, { terms: [where('zone', 'Gt', '1')] }, false],
  [{}, { terms: [where('none', 'NotIn', 'a')] }, true],
  [{}, { terms: [where('constructor', 'Exists')] }, false],
  [{}, { terms: [{}] }, false],
  [{}, { terms: [{ matchFields: [{ key: 'metadata.name', operator: 'In', values: ['n'] }] }] }, true],
  [spot, {}, false],
  [spot, { tolerations: [{ key: 'spot', value: 'yes' }] }, true],
  [spot, { tolerations: [{ key: 'spot', operator: 'Exists', effect: 'NoSchedule' }] }, false],
  [{ taints: [{ key: 'slow', effect: 'PreferNoSchedule' }] }, {}, true],
  [{ unschedulable: true }, {}, false],
  [{ unschedulable: true }, { tolerations: [{ operator: 'Exists' }] }, true],
])('whether a node with %j takes a pod with %j', (spec, constraints, expected) => {
  expect(allows(info(spec), constraints)).toBe(expected);
});
