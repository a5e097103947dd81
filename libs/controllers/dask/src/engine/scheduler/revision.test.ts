import type { Deployment } from '@tutti/kube';
import { REVISION_KEY } from '@tutti/runtime';
import type { Scheduler, Template } from '../model.ts';
import { withApi } from './api-route.ts';
import { isEdited, schedulerRevision } from './revision.ts';

const specOf = (hasApi: boolean | undefined) => {
  const spec = { containers: [{ name: 'dask' }] };
  return hasApi ? withApi(spec, 'dask') : spec;
};
const templateOf = (httpApi: boolean | undefined, revision = 'one'): Template => ({
  pod: { metadata: { labels: {} }, spec: specOf(httpApi) },
  revision,
  releasedRevision: () => `released-${httpApi ?? true}`,
});
const stamp = (httpApi?: boolean, revision?: string) =>
  schedulerRevision(templateOf(httpApi, revision), httpApi);

test.each([
  ['the release', 'released-true', true, undefined, false],
  ['the release', 'released-true', true, true, false],
  ['the release', 'released-true', true, false, true],
  ['the release on an old image', 'released-true', false, true, false],
  ['the release, stamped anew', stamp(), true, undefined, false],
  ['the release, stamped anew', stamp(), true, true, false],
  ['the release, stamped anew', stamp(), true, false, true],
  ['another operator', undefined, true, false, false],
  ['the default', stamp(), false, false, false],
  ['the default', stamp(), false, true, true],
  ['httpApi: true', stamp(true), true, undefined, true],
  ['another template', stamp(undefined, 'zero'), false, undefined, true],
])(
  'a scheduler from %s (%s, API %s) with httpApi %s is edited: %s',
  (_, revision, hasApi, httpApi, expected) => {
    const stored = {
      metadata: { annotations: { [REVISION_KEY]: revision } },
      spec: { template: { spec: specOf(hasApi) } },
    };
    const scheduler = { httpApi, container: 'dask' } as Scheduler;
    expect(isEdited(scheduler, templateOf(httpApi), stored as unknown as Deployment)).toBe(expected);
  },
);
