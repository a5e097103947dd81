import { describe, expect, test } from '@jest/globals';
import { DATASOURCE, specOf, stored, upstreamPod } from '../../test/fixtures.ts';
import { workerPod } from './pod.ts';
import { isCurrent, missingLabels, REVISION_LABEL, type Template, templateOf } from './revision.ts';

const POD = { envs: [{ name: 'THREADS', value: '1000' }], nodeSelector: { disk: 'fast' } };
const templateWith = (edit: object = {}): Template => templateOf('w', specOf({ pod: POD, ...edit }));
const base = templateWith();

const ours = stored(workerPod(base, 'w-podbcdfgh'));
const theirs = stored(upstreamPod('w', 'abc123', base.spec));
const labelled = stored(theirs, { labels: { ...theirs.metadata.labels, ...missingLabels(base, theirs) } });
const verdicts = (edit: object): boolean[] =>
  [ours, theirs, labelled].map((pod) => isCurrent(templateWith(edit), pod));

describe("our pod, upstream's, and upstream's once labelled", () => {
  test.each([{}, { replicas: 9 }, { paused: true }, { pod: { ...POD, resources: {} }, log_pvc_name: '' }])(
    'all stay current after %j',
    (edit) => expect(verdicts(edit)).toEqual([true, true, true]),
  );

  test.each([
    { version: '3.3.0' },
    { repository: 'mirror/worker' },
    { zookeeper_connect: 'zk:2181' },
    { log_pvc_name: 'logs' },
    { lib_pvc_name: 'tools' },
    { datasource: { ...DATASOURCE, url: 'jdbc:other' } },
    { datasource: { ...DATASOURCE, password: 'other' } },
    { datasource: { ...DATASOURCE, password: undefined, password_secret_ref: { name: 'a', key: 'b' } } },
    { pod: { ...POD, envs: [{ name: 'THREADS', value: '1k' }] } },
    { pod: { ...POD, labels: { team: 'a' } } },
    { pod: { ...POD, nodeSelector: { disk: 'slow' } } },
    { pod: { ...POD, tolerations: [{ key: 'batch' }] } },
    { pod: { ...POD, resources: { limits: { cpu: 1 } } } },
    {
      pod: {
        ...POD,
        affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: 'a' }] } },
      },
    },
  ])('are all outdated after %j', (edit) => expect(verdicts(edit)).toEqual([false, false, false]));

  test.each([
    { pod: { ...POD, securityContext: { fsGroup: 1 } } },
    { pod: { ...POD, annotations: { a: 'b' } } },
    { pod: { ...POD, envs: [] } },
    { pod: { envs: POD.envs } },
  ])('are outdated after %j, unless the edit came before the takeover', (edit) =>
    expect(verdicts(edit)).toEqual([false, true, false]),
  );
});

test('what admission does to our pod does not outdate it', () => {
  const mutated = structuredClone(ours);
  mutated.spec.containers[0].image = 'mirror/rewritten:1';
  mutated.spec.containers[0].env?.push({ name: 'THREADS', value: 'injected' });
  mutated.spec.containers.unshift({ name: 'sidecar' });
  expect(isCurrent(base, mutated)).toBe(true);
});

test("an outdated pod of upstream's gets the owner's label but no revision", () => {
  expect(missingLabels(templateWith({ version: '3.3.0' }), theirs)).toEqual({
    'tutti.operator/dsworker': 'w',
  });
  expect([ours, labelled].map((pod) => missingLabels(base, pod))).toEqual([{}, {}]);
});

test("a pod's metadata is the same whatever the secrets, so it cannot confirm a guess", () => {
  const other = templateWith({
    datasource: { ...DATASOURCE, password: 'other', url: 'jdbc:x?password=other' },
    pod: { ...POD, envs: [{ name: 'THREADS', value: 'secret' }] },
  });
  expect(workerPod(other, 'p').metadata).toEqual(workerPod(base, 'p').metadata);
});

test('the digests never change, or upgrading Tutti would restart every worker', () => {
  expect([ours.metadata.labels?.[REVISION_LABEL], base.envRevision]).toEqual(['ca97b0d2a4', 'e0507787ff']);
});
