import { safeToRetire } from './heirs.ts';

const planOf = ([retire, doomed]: string[]) => ({
  retire: new Map([...retire].map((uid) => [uid, [`tcp://${uid}`]])),
  doomed: new Set(doomed),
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
  ['a pod waits for a doomed one', [['a', 'b']], ''],
  [
    'also for one of another group',
    [
      ['a', ''],
      ['', 'b'],
    ],
    '',
  ],
  ['but not for one that the call names', [['ab', 'b']], 'ab'],
  ['a doomed pod cannot wait', [['ab', 'bc']], 'b'],
])('%s', (_name, groups, expected) => {
  expect([...safeToRetire(groups.map(planOf)).keys()].join('')).toBe(expected);
});
