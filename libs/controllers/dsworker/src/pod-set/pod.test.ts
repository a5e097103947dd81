import { describe, expect, test } from '@jest/globals';
import { REVISION_KEY } from '@tutti/runtime';
import {
  AS_WRITTEN,
  DATASOURCE,
  RESPELT,
  stored,
  upstreamPod,
  workerPod,
  workerTemplate,
} from '../../test/fixtures.ts';
import type { Template } from '../server/revision.ts';
import { WORKER } from '../server/servers.ts';
import { memberLabels } from './membership.ts';
import { isCurrent, missingLabels } from './pod.ts';

const LABELS = memberLabels(WORKER, 'w');
const POD = { envs: [{ name: 'THREADS', value: '1000' }], nodeSelector: { disk: 'fast' } };
const templateWith = (edit: object = {}): Template => workerTemplate({ pod: POD, ...edit });
const base = templateWith();

const ours = stored(workerPod(base, 'w-podbcdfgh'));
const theirs = stored(upstreamPod('w', 'abc123', base.spec));
const labelled = stored(theirs, {
  labels: { ...theirs.metadata.labels, ...missingLabels(base, LABELS, theirs) },
});
const verdicts = (edit: object): boolean[] =>
  [ours, theirs, labelled].map((pod) => isCurrent(templateWith(edit), pod));

describe("our pod, upstream's, and upstream's once labelled", () => {
  test.each([
    {},
    { replicas: 9 },
    { paused: true },
    { drainTimeoutSeconds: 1 },
    { rollout: { maxSurge: 3 } },
    { pod: { ...POD, resources: {} }, log_pvc_name: '' },
  ])('all stay current after %j', (edit) => expect(verdicts(edit)).toEqual([true, true, true]));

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
    { pod: { ...POD, initContainers: [{ name: 'plugins', image: 'tools' }] } },
    { pod: { ...POD, volumes: [{ name: 'more', emptyDir: {} }] } },
    { pod: { ...POD, volumeMounts: [{ name: 'ds-log', mountPath: '/logs' }] } },
    { pod: { ...POD, imagePullSecrets: [{ name: 'registry' }] } },
    { pod: { ...POD, terminationGracePeriodSeconds: 90 } },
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

test("a respelling outdates neither our pod nor upstream's, labelled or not", () => {
  // The upstream operator makes no init containers or volumes.
  const [written, respelt] = [AS_WRITTEN, RESPELT].map(({ envs, resources }) =>
    workerTemplate({ pod: { envs, resources } }),
  );
  const upstreams = stored(upstreamPod('w', 'abc123', written.spec));
  const labels = { ...upstreams.metadata.labels, ...missingLabels(written, LABELS, upstreams) };
  expect(labels[REVISION_KEY]).toBe(written.revision);
  expect([upstreams, stored(upstreams, { labels })].map((pod) => isCurrent(respelt, pod))).toEqual([
    true,
    true,
  ]);
  const own = stored(workerPod(workerTemplate({ pod: AS_WRITTEN }), 'p'));
  expect(isCurrent(workerTemplate({ pod: RESPELT }), own)).toBe(true);
});

test('what admission does to our pod does not outdate it', () => {
  const mutated = structuredClone(ours);
  mutated.spec.containers[0].image = 'mirror/rewritten:1';
  mutated.spec.containers[0].env?.push({ name: 'THREADS', value: 'injected' });
  mutated.spec.containers.unshift({ name: 'sidecar' });
  expect(isCurrent(base, mutated)).toBe(true);
});

test("an outdated pod of upstream's gets the owner's label but no revision", () => {
  expect(missingLabels(templateWith({ version: '3.3.0' }), LABELS, theirs)).toEqual({
    'tutti.operator/dsworker': 'w',
  });
  expect([ours, labelled].map((pod) => missingLabels(base, LABELS, pod))).toEqual([{}, {}]);
});

test('an edit inside an init container outdates the pod, and leaves no trace in its labels', () => {
  const [before, after] = ['a', 'b'].map((value) =>
    templateWith({ pod: { initContainers: [{ name: 'i', env: [{ name: 'TOKEN', value }] }] } }),
  );
  expect(isCurrent(after, stored(workerPod(before, 'p')))).toBe(false);
  expect(after.revision).toBe(before.revision);
});

test("a pod's metadata is the same whatever the secrets, so it cannot confirm a guess", () => {
  const other = templateWith({
    datasource: { ...DATASOURCE, password: 'other', url: 'jdbc:x?password=other' },
    pod: { ...POD, envs: [{ name: 'THREADS', value: 'secret' }] },
  });
  expect(workerPod(other, 'p').metadata).toEqual(workerPod(base, 'p').metadata);
});

test('the digests never change, or upgrading Tutti would restart every worker', () => {
  expect([ours.metadata.labels?.[REVISION_KEY], base.envRevision]).toEqual(['ca97b0d2a4', 'e0507787ff']);
});
