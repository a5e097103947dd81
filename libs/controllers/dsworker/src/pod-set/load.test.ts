import { expect, test } from '@jest/globals';
import { gaugePage } from '@tutti/testing';
import fc from 'fast-check';
import { stored, workerPod, workerTemplate } from '../../test/fixtures.ts';
import { isDrainable, parseLoad } from './load.ts';

test.each([
  ['3.2: running and waiting', gaugePage(2, 3), 5],
  ['3.2: idle', gaugePage(0, 0), 0],
  ['3.2 wins over the older gauge', `ds_task_running 9\n${gaugePage(1)}`, 1],
  ['3.1', 'ds_task_running{application="worker-server",} 4.0\n', 4],
  [
    'several series, braces in a label, a timestamp',
    'ds_task_running{a="} 7"} 1 17\nds_task_running 2e0\r\n',
    3,
  ],
  ['half of the 3.2 pair', 'ds_worker_execute_queue_size 0.0', undefined],
  ['no task gauges', 'jvm_threads_live_threads 30.0', undefined],
  ['a longer name', 'ds_task_running_total 0', undefined],
  ['only a comment', '# HELP ds_task_running 0', undefined],
  ['NaN', 'ds_task_running NaN', undefined],
  ['a negative count', 'ds_task_running -1', undefined],
  ['a line cut short', 'ds_task_running{a="b"} ', undefined],
  ['nothing', '', undefined],
])('%s', (_name, page, load) => {
  expect(parseLoad(page)).toBe(load);
});

test('any page gives a count or nothing, and other series never change the count', () => {
  const noise = fc.array(fc.oneof(fc.string({ unit: 'binary' }), fc.constant('ds_task_running_total 7')));
  fc.assert(
    fc.property(noise, fc.nat(), fc.nat(), fc.string(), (lines, running, waiting, rubbish) => {
      expect(parseLoad([...lines, gaugePage(running, waiting), ...lines].join('\n'))).toBe(running + waiting);
      expect(parseLoad(`ds_task_running${rubbish}`) ?? 0).toBeGreaterThanOrEqual(0);
    }),
    { seed: 1 },
  );
});

test("a gauge's series add up, whatever their labels hold", () => {
  const label = fc.string({ unit: fc.constantFrom(...'a7 {}",=\\\n#') });
  const series = fc.array(fc.tuple(label, fc.nat(), fc.constantFrom('', ' 1700000000000', '\r')), {
    minLength: 1,
  });
  fc.assert(
    fc.property(series, (all) => {
      const lines = all.map(
        ([text, value, end]) => `ds_task_running{a=${JSON.stringify(text)},} ${value}.0${end}`,
      );
      expect(parseLoad(lines.join('\n'))).toBe(all.reduce((sum, [, value]) => sum + value, 0));
    }),
    { seed: 1 },
  );
});

test.each([
  ['2.0.5', false],
  ['3.0.0-alpha', false],
  ['3.0.0-beta-2', false],
  ['3.0.0', true],
  ['3.2.2', true],
  ['20240101', true],
  ['latest', true],
])('a running worker of version %s is waited for: %s', (version, metered) => {
  const pod = stored(workerPod(workerTemplate({ version }), 'p'));
  expect(isDrainable(workerTemplate(), pod)).toBe(metered);
});

test("a low version in another repository may be its owner's numbering, and is waited for", () => {
  const pod = stored(workerPod(workerTemplate({ repository: 'corp/worker', version: '1.4.0' }), 'p'));
  expect(isDrainable(workerTemplate(), pod)).toBe(true);
});

test.each([[[]], [[{ name: 'w', state: { waiting: {} } }]]])(
  'a worker with the container states %j has no tasks',
  (containerStatuses) => {
    const pod = stored(workerPod(workerTemplate(), 'p'), {}, { containerStatuses });
    expect(isDrainable(workerTemplate(), pod)).toBe(false);
  },
);
