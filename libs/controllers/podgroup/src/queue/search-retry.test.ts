import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { modelPod } from '../../test/model-cluster.ts';
import { ModelQueue } from '../../test/model-queue.ts';
import { tightFit } from '../../test/tight-fit.ts';
import { nextRetry, type SearchRetry } from './search-retry.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

test('a gang whose search gave up is released by a later one, with no change to the cluster', () => {
  const { sizes, nodes } = tightFit(11);
  const model = new ModelQueue(nodes);
  model.add('g', sizes.length);
  model.change('g', (pod) => {
    const { containers } = modelPod('', sizes[Number(pod.metadata.name.slice(2))]!).spec;
    return { ...pod, spec: { ...pod.spec, containers } };
  });
  model.reconcile('g');
  jest.advanceTimersByTime(500);
  expect(model.says('g')).toMatch(/the search goes on/);
  jest.advanceTimersByTime(10_000);
  expect([model.released, model.errors]).toEqual([['g'], []]);
});

test('the pauses double up to five minutes, and an assessment in between puts none off', () => {
  let retry: SearchRetry = nextRetry(undefined, 0);
  expect(nextRetry(retry, 999)).toEqual({ number: 1, at: 1000 });
  const pauses = Array.from({ length: 10 }, () => {
    const { at } = retry;
    retry = nextRetry(retry, at);
    return (retry.at - at) / 1000;
  });
  expect(pauses).toEqual([2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
});
