import type { Pod, PodSpec } from '@tutti/kube';
import { modelPod } from '../../test/model-cluster.ts';
import { trimMember } from '../trim.ts';
import { RETRY_ANNOTATION, retryOf } from './retry.ts';

const SPREAD: Partial<PodSpec> = {
  topologySpreadConstraints: [{ topologyKey: 'zone', maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule' }],
};
const REFUSED: Pod['status'] = {
  conditions: [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }],
};

const MEMBERS = {
  bound: modelPod('bound', {}, { ...SPREAD, nodeName: 'a' }),
  gated: modelPod('gated', {}, { ...SPREAD, schedulingGates: [{ name: 'gate' }] }),
  untried: modelPod('untried', {}, SPREAD),
  refused: modelPod('refused', {}, SPREAD, {}, REFUSED),
  retried: modelPod('retried', {}, SPREAD, { annotations: { [RETRY_ANNOTATION]: '1' } }, REFUSED),
  plain: modelPod('plain', {}, {}, {}, REFUSED),
};

test.each<[(keyof typeof MEMBERS)[], string[] | undefined]>([
  [['bound', 'refused', 'gated'], ['refused']],
  [['refused'], undefined],
  [['bound', 'refused', 'untried'], undefined],
  [['bound', 'plain'], undefined],
  [['bound', 'retried'], undefined],
  [['bound', 'bound', 'retried'], ['retried']],
])('of the members %j, the scheduler is asked to try %j again', (names, expected) => {
  const retry = retryOf(names.map((name) => trimMember(MEMBERS[name])));
  expect(retry?.pods.map(({ metadata }) => metadata.name)).toEqual(expected);
});
