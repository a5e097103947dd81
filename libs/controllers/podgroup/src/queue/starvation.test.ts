import { expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { HOSTNAME, modelNode } from '../../test/model-cluster.ts';
import { JOB, ModelQueue, useFakeTime } from '../../test/model-queue.ts';

let model: ModelQueue;

useFakeTime(() => model);

const wait = (ms = 500): void => jest.advanceTimersByTime(ms);

test('a later gang does not preempt its way into the room that an earlier one counts on', () => {
  model = new ModelQueue([modelNode('n0', { gpu: 4 })]);
  model.run('peer', 'n0', 2, { ...JOB, priority: 5 });
  model.run('filler', 'n0', 2, JOB);
  model.add('large', 4, { spec: { priority: 5 } });
  model.add('small', 2, { spec: { priority: 5 } });
  wait(3_000);
  expect(model.evicted).toEqual([]);
  model.end('peer');
  wait();
  model.end('filler');
  wait();
  expect(model.released).toEqual(['large']);
});

test('a later gang preempts once the earlier one has left the queue', () => {
  model = new ModelQueue([modelNode('n0', { gpu: 4 })]);
  model.run('peer', 'n0', 2, { ...JOB, priority: 5 });
  model.run('filler', 'n0', 2, JOB);
  model.add('large', 4, { spec: { priority: 5 } });
  model.add('small', 2, { spec: { priority: 5 } });
  wait(3_000);
  model.end('large');
  wait(200);
  expect(model.evicted).toEqual(['filler']);
});

test('a later gang that may not preempt is not nominated to the room that an earlier one counts on', () => {
  model = new ModelQueue([modelNode('n0', { gpu: 4 })]);
  model.run('peer', 'n0', 2, { ...JOB, priority: 5 });
  model.run('filler', 'n0', 2, JOB);
  model.add('large', 4, { spec: { priority: 5 } });
  model.add('small', 2, { spec: { priority: 5, preemptionPolicy: 'Never' } });
  wait(3_000);
  model.end('peer');
  model.end('filler');
  wait();
  expect(model.released).toEqual(['large']);
});

test('idle room is not kept for a gang that counted on a pod which is now stuck', () => {
  model = new ModelQueue([modelNode('n0', { gpu: 4 })]);
  model.run('job', 'n0', 1, JOB);
  model.run('stuck', 'n0', 1);
  model.terminate('stuck');
  model.add('large', 4);
  model.add('small', 1);
  wait(55_000);
  expect(model.released).toEqual([]);
  wait(10_000);
  expect(model.released).toEqual(['small']);
});

test('a stream of small gangs starves no large one, even behind several that turn freed room down', () => {
  const lifetimes = fc.array(fc.integer({ min: 1, max: 6 }), { minLength: 20, maxLength: 20 });
  const property = fc.property(lifetimes, (rounds) => {
    jest.clearAllTimers();
    model = new ModelQueue([0, 1, 2, 3].map((index) => modelNode(`n${index}`, { gpu: 4 })));
    model.run('long', 'n0', 4, JOB);
    const endsAt = new Map<string, number>();
    for (let index = 0; index < 12; index++) {
      model.run(`job${index}`, `n${1 + (index % 3)}`, 1, JOB);
      endsAt.set(`job${index}`, rounds[index] ?? 1);
    }
    for (const name of ['a', 'b', 'c', 'd'])
      model.add(name, 4, { spec: { nodeSelector: { [HOSTNAME]: 'n0' } } });
    for (const name of ['e', 'f', 'g', 'h', 'i']) model.add(name, 2, { requests: { gpu: 4 } });
    for (let round = 0; round < 45; round++) {
      model.add(`small${round}`, 1, { arrival: 1 + round });
      wait(300);
      for (const [index, name] of model.released.entries())
        if (!endsAt.has(name)) endsAt.set(name, round + (rounds[index % rounds.length] ?? 1));
      for (const [name, end] of endsAt) if (end === round) model.end(name);
    }
    expect(model.released.filter((name) => !name.startsWith('small'))).toEqual(['e', 'f', 'g', 'h', 'i']);
  });
  fc.assert(property, { seed: 1, numRuns: 5, endOnFailure: true });
});
