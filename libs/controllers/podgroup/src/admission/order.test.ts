import type { Pod } from '@tutti/kube';
import { CURRENT } from '../apis.ts';
import type { PodGroup } from '../kinds.ts';
import { Capacity } from '../capacity/fit.ts';
import { gangOf } from './gang.ts';
import { GATE } from './gate.ts';
import { decide } from './order.ts';

/** Members with one GPU each, in order of age. */
type Entry = { gated: number; bound?: number; minGpus?: number };

function verdictsOf(gpus: number, usedByOtherGangs: number, entries: Entry[]): string[] {
  const gangs = entries.map(({ gated, bound = 0, minGpus = 0 }, age) => {
    const containers = [{ resources: { requests: { gpu: 1 } } }];
    const pods = Array.from({ length: gated + bound }, (_, index) => ({
      metadata: { name: String(index) },
      spec: { containers, ...(index < gated ? { schedulingGates: [{ name: GATE }] } : { nodeName: 'n' }) },
    }));
    const group = {
      metadata: { name: String(age) },
      spec: { minMember: pods.length, minResources: { gpu: minGpus } },
    };
    return gangOf(CURRENT, group as unknown as PodGroup, pods as unknown as Pod[]);
  });
  const roomOf = (gpu: number) =>
    new Capacity([{ info: { name: 'n', labels: {}, taints: [] }, free: { gpu, pods: 99 } }]);
  const used = entries.reduce((sum, { bound = 0 }) => sum + bound, usedByOtherGangs);
  const verdicts = decide(gangs, { now: roomOf(gpus - used), withoutGangs: roomOf(gpus) });
  return gangs
    .map(({ id }) => verdicts.get(id))
    .map((verdict) => (verdict?.admit ? 'admit' : (verdict?.reason ?? '-')));
}

test.each<[string, number, number, Entry[], string[]]>([
  ['one at a time', 9, 0, [{ gated: 1 }, { gated: 1 }], ['admit', '-']],
  ['a gang keeps its place', 4, 1, [{ gated: 4 }, { gated: 1 }], ['WaitingForRoom', 'Queued']],
  [
    'but not against one that holds what it waits for',
    4,
    0,
    [{ gated: 4 }, { gated: 2, bound: 2 }],
    ['WaitingForRoom', 'admit'],
  ],
  [
    'its own bound members free no room for it',
    3,
    0,
    [{ gated: 2, bound: 2 }, { gated: 1 }],
    ['DoesNotFit', 'admit'],
  ],
  ['they count towards minResources', 4, 0, [{ gated: 1, bound: 1, minGpus: 4 }], ['admit']],
  ['and do not switch it off', 4, 0, [{ gated: 1, bound: 1, minGpus: 5 }], ['DoesNotFit']],
])('%s', (_, gpus, used, entries, expected) => {
  expect(verdictsOf(gpus, used, entries)).toEqual(expected);
});
