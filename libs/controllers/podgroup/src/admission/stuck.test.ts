import { ago, decide, type Given, started } from '../../test/group-model.ts';
import { held } from './step.ts';
import { stuckOf } from './stuck.ts';

test.each([
  [1, 'WaitingForRoom', undefined],
  [2, 'WaitingForRoom', 'Requeued'],
  [2, 'Queued', 'Requeued'],
  [2, 'DoesNotFit', undefined],
])('after %i rollbacks, a gang that is held with %s is stuck as %s', (requeues, reason, expected) => {
  const step = decide('gg', {
    record: { state: 'BackingOff', workloads: ['other'], requeues, cause: 'late', notBefore: ago(1) },
    verdict: { step: 'hold', reason, message: 'full', lacksNodes: false },
  });
  expect(step.condition?.reason).toBe(reason);
  expect(stuckOf(step.state, step)?.reason).toBe(expected);
});

const pair = { parallelism: 2 };

test.each<[string, string, Given, string | undefined]>([
  ['has lost a member', 'a:bf', { jobs: { a: pair }, record: started('a') }, 'BelowQuorum'],
  ['has not started', 'a:g', { jobs: { a: pair } }, undefined],
  ['is behind a whole one', 'a:bb b:g', { jobs: { a: pair, b: pair }, record: started('a') }, undefined],
  [
    'is behind one that is finishing',
    'a:bs b:g',
    { jobs: { a: { ...pair, completions: 2, succeeded: 1 }, b: pair }, record: started('a') },
    undefined,
  ],
])('a gang that lacks quota and %s', (_title, pods, given, expected) => {
  const { state, record } = decide(pods, given);
  const condition = held({ reason: 'WaitingForQuota', message: 'no quota' }, true);
  expect(stuckOf(state, { record, condition })?.reason).toBe(expected);
});
