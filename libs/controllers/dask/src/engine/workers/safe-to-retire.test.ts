import { safeToRetire } from './plan.ts';

const planOf = ([retire, unsafe]: string[]) => ({
  orders: new Map([...retire].map((uid) => [uid, { step: 'retire' as const, addresses: [`tcp://${uid}`] }])),
  unsafe: new Set(unsafe),
});

test.each([
  [
    'all groups share one call',
    [
      ['a', ''],
      ['b', ''],
    ],
    'ab',
  ],
  ['a pod waits for an unsafe one', [['a', 'b']], ''],
  [
    'also for one of another group',
    [
      ['a', ''],
      ['', 'b'],
    ],
    '',
  ],
  ['but not for one that the call names', [['ab', 'b']], 'ab'],
  ['an unsafe pod cannot wait', [['ab', 'bc']], 'b'],
])('%s', (_name, groups, expected) => {
  expect([...safeToRetire(groups.map(planOf)).keys()].join('')).toBe(expected);
});
