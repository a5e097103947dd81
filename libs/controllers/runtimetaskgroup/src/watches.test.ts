import { RuntimeTaskGroups } from './api/group.ts';
import { Operations } from './api/operation.ts';
import { groupWatches, taskWatches } from './watches.ts';
import { group, operation } from '../test/builders.ts';

// A parent repeats its child's message, so a refusal with a request id in it would otherwise be a hot loop.
test.each([
  ['a task', taskWatches, RuntimeTaskGroups, group],
  ['a group', groupWatches, Operations, operation],
])("%s is woken by its parent's new reason, and not by a new message alone", (_, watches, kind, build) => {
  const { predicate } = watches.find(({ resource }) => resource === kind);
  const saying = (reason, message) =>
    build({}, { conditions: [{ type: 'Ready', status: 'False', reason, message }] });
  expect(predicate(saying('Forbidden', 'request 1'), saying('Forbidden', 'request 2'))).toBe(false);
  expect(predicate(saying('Forbidden', 'request 1'), saying('Paused', 'request 2'))).toBe(true);
});
