import { describe, expect, jest, test } from '@jest/globals';
import type { Pod } from '@tutti/kube';
import { modelNode } from '../../test/model-cluster.ts';
import { JOB, ModelQueue, useFakeTime } from '../../test/model-queue.ts';

let model: ModelQueue;

useFakeTime(() => model);

function withGpus(...gpus: number[]): void {
  model = new ModelQueue(gpus.map((gpu, index) => modelNode(`n${index}`, { gpu })));
}

const wait = (ms = 200): void => jest.advanceTimersByTime(ms);
const URGENT = { spec: { priority: 10 } };
const refused = (pod: Pod): Pod => ({
  ...pod,
  status: { conditions: [{ type: 'PodScheduled', status: 'False' }] },
});

test('independent gangs are reserved and released together, whether or not the first is placed', () => {
  withGpus(2, 2, 2);
  for (const name of 'abc') model.add(name, 2, { trouble: 'is not bound' });
  wait(30);
  expect([...'abc'].flatMap((name) => model.nodesOf(name)).sort()).toEqual([
    'n0',
    'n0',
    'n1',
    'n1',
    'n2',
    'n2',
  ]);
  expect(model.says('c')).toMatch(/^Reserving/);
  model.add('d', 1);
  wait(30);
  expect(model.released).toEqual(['a', 'b', 'c']);
  expect(model.says('d')).toMatch(/^WaitingForRoom/);
});

describe('an ordinary pod that the scheduler has in hand', () => {
  beforeEach(() => {
    withGpus(2);
    model.run('ordinary', undefined, 1, JOB);
    model.add('g', 2);
    wait(1_000);
    expect(model.says('g')).toMatch(/^Reserving/);
  });

  test('may take the room, and the gang then gives up its nominations', () => {
    model.run('ordinary', 'n0', 1, JOB);
    wait();
    expect([model.says('g'), model.nodesOf('g')]).toEqual([
      'WaitingForRoom: room for 1 of 2: not enough gpu',
      [],
    ]);
  });

  test('is waited for until it is refused, and later ones are not', () => {
    model.run('later', undefined, 1);
    model.change('ordinary', refused);
    wait(50);
    expect(model.released).toEqual(['g']);
  });

  test('is waited for briefly, and once, if no scheduler takes it', () => {
    wait(700);
    model.end('g');
    model.add('next', 2);
    wait(100);
    expect(model.released).toEqual(['g', 'next']);
  });

  test('keeps a new manager waiting too, which goes on from the nominations', () => {
    model.restart();
    model.add('rival', 2, { arrival: -1 });
    model.reconcile('g');
    wait(1_000);
    expect([model.released, model.nodesOf('g')]).toEqual([[], ['n0', 'n0']]);
    wait(1_000);
    expect(model.released).toEqual(['g']);
  });

  test('gives a higher priority the time to take the reservation', () => {
    model.add('urgent', 2, URGENT);
    wait(3_000);
    expect([model.released, model.nodesOf('g')]).toEqual([['urgent'], []]);
  });
});

test('a refused pod, which may be retried just then, costs a short pause', () => {
  withGpus(2);
  model.run('ordinary', undefined, 3);
  model.change('ordinary', refused);
  model.add('g', 2);
  wait(200);
  expect(model.released).toEqual([]);
  wait(200);
  expect(model.released).toEqual(['g']);
});

test('the nominations of a gang that is being placed are firm against a higher priority', () => {
  withGpus(2);
  model.add('placing', 2, { trouble: 'is not bound' });
  wait();
  model.add('urgent', 2, URGENT);
  wait(3_000);
  expect([model.released, model.evicted, model.nodesOf('urgent')]).toEqual([['placing'], [], []]);
});

test.each([
  [9, true],
  [10, false],
])(
  "the scheduler's nomination of a pod of priority %i leaves room for a gang of 10: %s",
  (priority, starts) => {
    withGpus(2);
    model.run('preemptor', undefined, 1, { priority });
    model.change('preemptor', (pod) => ({ ...pod, status: { nominatedNodeName: 'n0' } }));
    model.add('g', 2, URGENT);
    wait();
    expect(model.released).toEqual(starts ? ['g'] : []);
  },
);

test('a member without the gate is planned, and its room is booked until it is bound or has had its time', () => {
  withGpus(2);
  model.add('g', 2, { ungated: 1, trouble: 'is not bound' });
  model.add('next', 1);
  wait(5_000);
  expect([model.released, model.nodesOf('g')]).toEqual([['g'], ['n0']]);
  wait(10_000);
  expect(model.released).toEqual(['g', 'next']);
});

describe('a gang whose nominations never show', () => {
  test('is released without them, and keeps its room meanwhile', () => {
    withGpus(2);
    model.add('g', 2, { trouble: 'is not nominated' });
    model.add('next', 1);
    wait(2_000);
    expect(model.released).toEqual([]);
    wait(2_000);
    expect(model.released).toEqual(['g']);
  });

  test('preempts nothing, says why, and starts when room comes', () => {
    withGpus(2);
    model.run('low', 'n0', 2);
    model.add('g', 2, { ...URGENT, trouble: 'is not nominated' });
    wait(10_000);
    expect(model.says('g')).toMatch(/^WaitingForRoom: .*could not be nominated/);
    wait(60_000);
    model.end('low');
    wait(5_000);
    expect([model.released, model.evicted]).toEqual([['g'], []]);
  });
});

describe('preemption', () => {
  beforeEach(() => {
    withGpus(2, 2);
    model.run('low', 'n0', 2);
    model.run('middle', 'n1', 2, { priority: 5 });
  });

  test('evicts once, also across a restart, and keeps the room from others', () => {
    model.add('g', 2, URGENT);
    model.add('other', 1);
    wait(10_000);
    expect(model.says('g')).toBe('Preempting: waiting for default/low to terminate');
    model.restart();
    for (const name of ['other', 'g']) model.reconcile(name);
    wait(10_000);
    expect([model.nodesOf('g'), model.nodesOf('other')]).toEqual([['n0', 'n0'], []]);
    model.end('low');
    wait();
    expect([model.released, model.evicted]).toEqual([['g'], ['low']]);
  });

  test('two gangs evict one victim each', () => {
    for (const name of 'ab') model.add(name, 2, URGENT);
    wait(10_000);
    expect(model.evicted).toEqual(['low', 'middle']);
  });

  test('moves if other room comes first', () => {
    model.add('g', 2, URGENT);
    wait();
    model.end('middle');
    wait();
    expect([model.released, model.nodesOf('g')]).toEqual([['g'], ['n1', 'n1']]);
  });

  test('turns to another victim when the first is stuck', () => {
    model.add('g', 2, URGENT);
    wait(55_000);
    expect(model.evicted).toEqual(['low']);
    wait(10_000);
    expect([model.evicted, model.nodesOf('g')]).toEqual([
      ['low', 'middle'],
      ['n1', 'n1'],
    ]);
  });

  test('gives the room up for a while if its victims do not go', () => {
    model.add('g', 2, { ...URGENT, trouble: 'evicts nobody' });
    wait(4_000);
    expect(model.evicted).toEqual(['low']);
    wait(20_000);
    expect([model.says('g'), model.nodesOf('g')]).toEqual([
      expect.stringMatching(/^Queued: its preemption/),
      [],
    ]);
  });
});

test('a gang keeps the room of a terminating pod, until that is stuck', () => {
  withGpus(2);
  model.run('old', 'n0', 1);
  model.terminate('old');
  model.add('g', 2);
  model.add('small', 1);
  wait(55_000);
  expect([model.says('g'), model.released]).toEqual(['Reserving: waiting for default/old to terminate', []]);
  wait(10_000);
  expect([model.nodesOf('g'), model.released]).toEqual([[], ['small']]);
});

describe.each(['hangs', 'is not admitted'] as const)('a namespace in which each reconcile %s', (trouble) => {
  const crowd = (): void => {
    for (let index = 0; index < 20; index++) model.add(`g${index}`, 1, { namespace: 'noisy', trouble });
    model.add('quiet', 1);
  };

  test('does not delay a gang that has room of its own', () => {
    withGpus(21);
    crowd();
    wait();
    expect(model.released).toEqual(['quiet']);
  });

  test('delays a gang that wants the same room by one wait, and has its turns when it is well again', () => {
    withGpus(1);
    crowd();
    wait(6_000);
    expect(model.released).toEqual(['quiet']);
    for (const group of model.groups.values()) group.trouble = undefined;
    for (const name of model.groups.keys()) model.reconcile(name);
    model.end('quiet');
    wait();
    expect(model.released).toHaveLength(2);
  });
});

test('a gang whose group went with no reconcile is forgotten', () => {
  withGpus(2);
  model.run('job', 'n0', 1, JOB);
  model.add('gone', 2);
  model.add('small', 1);
  wait();
  model.groups.delete('gone');
  wait(301_000);
  expect(model.released).toEqual(['small']);
});

test('a gang that the planner cannot cope with harms no other', () => {
  withGpus(2);
  model.add('odd', 1, { spec: { topologySpreadConstraints: 1 as never } });
  model.add('sound', 1);
  wait();
  expect([model.says('odd'), model.released]).toEqual([expect.stringMatching(/^AdmissionFailed/), ['sound']]);
  expect(model.errors.splice(0)).toHaveLength(1);
});
