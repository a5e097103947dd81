import { describe, expect, jest, test } from '@jest/globals';
import type { PodSpec } from '@tutti/kube';
import fc from 'fast-check';
import { CURRENT } from '../apis.ts';
import { HOSTNAME, modelNode, modelPod } from '../../test/model-cluster.ts';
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

describe('idle room is not kept for a gang that cannot preempt the endless pods in its way', () => {
  const withNoGpu = (name: string, member: string, spec: Partial<PodSpec>): void => {
    model.change(name, (pod) =>
      pod.metadata.name === member ? { ...pod, spec: { ...pod.spec, ...spec, containers: [] } } : pod,
    );
    model.reconcile(name);
  };
  const expectPassed = (): void => {
    model.add('small', 1, { arrival: 1 });
    wait(3_000);
    expect(model.says('large')).toContain('waits for pods with no end');
    expect([model.released.at(-1), model.evicted]).toEqual(['small', []]);
  };

  test('since only its launcher outranks them', () => {
    model = new ModelQueue([modelNode('n0', { gpu: 2 })]);
    model.run('service', 'n0', 1);
    model.add('large', 3);
    withNoGpu('large', 'large-0', { priority: 10 });
    expectPassed();
  });

  test('since their gang has a member that outranks it, until that member has gone', () => {
    model = new ModelQueue([modelNode('n0', { gpu: 2 })]);
    model.add('ray', 2, { spec: { restartPolicy: 'Always' } });
    wait();
    withNoGpu('ray', 'ray-0', { priority: 100 });
    model.add('large', 2, { spec: { priority: 10 } });
    expectPassed();
    model.end('small');
    model.end('ray-0');
    wait();
    expect(model.evicted).toEqual(['ray-1']);
  });
});

test.each([
  ['gives its nodes up to a running gang that needs one for its quorum', 2, []],
  ['but not to one that has its quorum', 1, ['n0', 'n1']],
])('a gang that may not preempt %s', (_, minMember, nominated) => {
  model = new ModelQueue(['n0', 'n1'].map((name) => modelNode(name, { gpu: 1 })));
  model.add('running', 2, { minMember });
  wait();
  model.add('patient', 2, { spec: { priority: 10, preemptionPolicy: 'Never' } });
  wait();
  expect(model.nodesOf('patient')).toEqual(['n0', 'n1']);

  const conditions = [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }];
  model.end('running-1');
  model.put(modelPod('again', { gpu: 1 }, JOB, { labels: { [CURRENT.label]: 'running' } }, { conditions }));
  wait();
  expect(model.nodesOf('patient')).toEqual(nominated);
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
