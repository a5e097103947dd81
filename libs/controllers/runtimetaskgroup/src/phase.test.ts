import { DELETING, DONE, FAILED, object, RUNNING } from '../test/builders.ts';
import { isExecuting, pauseEvent, phaseOf } from './phase.ts';

test.each([
  [{}, {}, 'Pending', false],
  [RUNNING, {}, 'Running', true],
  [{ ...RUNNING, paused: true }, {}, 'Paused', false],
  [{ ...DONE, paused: true }, {}, 'Succeeded', false],
  [{ ...RUNNING, errorMessage: 'no' }, {}, 'Failed', false],
  [{ ...DONE, ...FAILED }, {}, 'Failed', false],
  [RUNNING, DELETING, 'Deleted', true],
])('status %j with metadata %j is %s', (status, metadata, phase, executing) => {
  const run = { ...object('RuntimeTask', 't', metadata), status };
  expect([phaseOf(run), isExecuting(run)]).toEqual([phase, executing]);
});

test.each([
  [true, false, 'RuntimeTaskGroupPaused'],
  [false, true, 'RuntimeTaskGroupRestarted'],
  [true, true, undefined],
  [false, undefined, undefined],
])('pausing %s from %s records %s', (paused, before, reason) => {
  const run = { ...object('RuntimeTaskGroup', 'g'), status: { paused: before } };
  expect(pauseEvent(run, paused)?.reason).toBe(reason);
});
