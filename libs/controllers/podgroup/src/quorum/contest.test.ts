import { type Contender, settle } from './contest.ts';

const gpus = (count: number): Record<string, number> => (count ? { 'q/gpu': count } : {});

/** It holds `held` pods of one GPU, which it can give one by one, and lacks `missing`. Earlier letters came first. */
function gang(id: string, held: number, missing: number, more: Partial<Contender> = {}): Contender {
  return {
    id,
    name: id,
    priority: 0,
    arrival: id.charCodeAt(0),
    hasStarted: false,
    standing: missing > 0 ? 'contends' : 'keeps',
    needs: gpus(missing),
    holds: gpus(held),
    ends: {},
    offers: Array.from({ length: held }, () => ({ pods: [], frees: gpus(1) })),
    lacksNodes: false,
    isQueued: false,
    mayFit: () => true,
    ...more,
  };
}

const FIXED = { offers: [] };
const STARTED = { offers: [], hasStarted: true };
const QUEUED = { isQueued: true };
const UNFIT = { standing: 'yields', lacksNodes: true } as const;
const asOne = (count: number): Partial<Contender> => ({ offers: [{ pods: [], frees: gpus(count) }] });

// The outcome is the winner, and a donor's letter for each offer.
test.each<[string, Contender[], number, string | undefined]>([
  ['the earlier wins', [gang('b', 2, 2), gang('a', 2, 2)], 0, 'a<bb'],
  ['the higher priority wins', [gang('a', 2, 2), gang('b', 2, 2, { priority: 1 })], 0, 'b<aa'],
  ['a started gang wins', [gang('a', 1, 3, { priority: 1 }), gang('b', 3, 1, STARTED)], 0, 'b<a'],
  ['no more is given than is lacking', [gang('a', 2, 2), gang('b', 3, 3)], 1, 'a<b'],
  ['the last gives first', [gang('a', 2, 1), gang('b', 1, 3), gang('c', 1, 3)], 0, 'a<c'],
  ['a needless offer is left', [gang('a', 1, 3), gang('b', 3, 2, asOne(3)), gang('c', 1, 3)], 0, 'a<b'],
  ['nothing is given in vain', [gang('a', 1, 4), gang('b', 1, 4), gang('c', 3, 0, STARTED)], 0, undefined],
  ['bare pods win', [gang('a', 2, 2), gang('b', 2, 2, FIXED)], 0, 'b<aa'],
  ['two gangs of bare pods stay', [gang('a', 2, 2, FIXED), gang('b', 2, 2, FIXED)], 0, undefined],
  ['a whole gang keeps its pods', [gang('a', 1, 1), gang('b', 3, 0)], 0, undefined],
  ['so does one that waits for room', [gang('a', 1, 1), gang('b', 3, 0, QUEUED)], 0, undefined],
  ['unless a started gang lacks a member', [gang('a', 4, 0, QUEUED), gang('b', 3, 1, STARTED)], 0, 'b<a'],
  [
    'which a short gang gives first',
    [gang('a', 1, 3), gang('b', 3, 1, STARTED), gang('c', 4, 0, QUEUED)],
    0,
    'b<a',
  ],
  [
    'a stuck gang yields, however early',
    [gang('a', 2, 2, { standing: 'yields' }), gang('b', 2, 2)],
    0,
    'b<aa',
  ],
  ['one that has room keeps it', [gang('a', 2, 2), gang('b', 1, 3)], 2, undefined],
  ['one that lacks nodes yields', [gang('a', 3, 0, UNFIT), gang('b', 1, 1)], 0, 'b<a'],
  ['but not to its like', [gang('a', 3, 0, UNFIT), gang('b', 1, 1, { mayFit: () => false })], 0, undefined],
  [
    'one that waits for a gang to finish is not starved',
    [gang('a', 2, 4), gang('b', 2, 2), gang('c', 4, 0, { ...STARTED, ends: gpus(4) })],
    0,
    undefined,
  ],
  [
    'one that waits on pods with no end yields',
    [gang('a', 2, 4), gang('b', 2, 2), gang('c', 4, 0, STARTED)],
    0,
    'b<aa',
  ],
  [
    'pods under another quota stay',
    [
      gang('a', 2, 2),
      gang('b', 2, 2, { offers: [{ pods: [], frees: { 'other/gpu': 2 } }], standing: 'yields' }),
    ],
    0,
    undefined,
  ],
])('%s', (_name, gangs, free, expected) => {
  const result = settle(gangs, { 'q/gpu': free });
  expect(result && `${result.winner.id}<${result.gifts.map(({ donor }) => donor.id).join('')}`).toBe(
    expected,
  );
});
