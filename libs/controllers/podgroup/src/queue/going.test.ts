import { expect, test } from '@jest/globals';
import type { PodSpec } from '@tutti/kube';
import { ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import { CURRENT } from '../apis.ts';
import { goingFor } from './going.ts';
import type { Planner } from './planner.ts';
import type { Candidate } from './verdict.ts';

const on = (spec: Partial<PodSpec> = {}) => ({ nodeName: 'n', ...spec });
const view = new ModelCluster(
  [modelNode('n', { cpu: 8, 'a.io/gpu': 1 })],
  [
    modelPod('plug-in', { 'a.io/gpu': 1 }, on()),
    modelPod('claim', {}, on({ resourceClaims: [{ name: 'c', resourceClaimName: 'c' }] })),
    modelPod('served', { 'a.io/card': 1 }, on()),
    modelPod('unknown-gang', { cpu: 1 }, on(), { labels: { [CURRENT.label]: 'elsewhere' } }),
  ],
).view();

test.each([
  [false, ['claim', 'plug-in', 'served']],
  [true, ['plug-in']],
])(
  'of endless pods of lower priority, a gang that needs devices (%s) counts on %j',
  (needsDevices, going) => {
    const candidate = {
      members: [modelPod('m', { cpu: 1 }, { priority: 1 })],
      bound: [],
    } as unknown as Candidate;
    const planner = { mayUseDevices: () => needsDevices, gangsBeside: () => undefined } as unknown as Planner;
    const { mayGo } = goingFor(candidate, { resources: [] }, view, planner);
    expect(
      [...view.occupants()]
        .filter(mayGo)
        .map(({ uid }) => uid)
        .sort(),
    ).toEqual(going);
  },
);
