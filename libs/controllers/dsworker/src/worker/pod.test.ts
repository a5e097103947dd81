import { expect, test } from '@jest/globals';
import { type Container, isDnsLabel, isLabelValue } from '@tutti/kube';
import fc from 'fast-check';
import { DATASOURCE, specOf } from '../../test/fixtures.ts';
import { newPodName } from '../common/names.ts';
import { workerPod } from './pod.ts';
import { templateOf } from './revision.ts';

const podOf = (fields: object = {}): ReturnType<typeof workerPod> =>
  workerPod(templateOf('w', specOf(fields)), 'w-podbcdfgh');
const containerOf = (fields?: object): Container => podOf(fields).spec.containers[0];
const valuesOf = (container: Container, name: string): unknown[] =>
  (container.env ?? []).filter((variable) => variable.name === name).map(({ value }) => value);

test("the image's own command runs, and finds the alert server by name", () => {
  const container = containerOf();
  expect([container.command, container.args]).toEqual([undefined, undefined]);
  expect(valuesOf(container, 'WORKER_ALERT_LISTEN_HOST')).toEqual(['ds-alert-service']);
});

test.each([
  [[], 1235],
  [[{ name: 'SERVER_PORT', value: '8080' }], 8080],
  [[{ name: 'SERVER_PORT', value: '$(PORT)' }], 1235],
])('with the variables %j the probes ask port %d', (envs, port) => {
  expect(containerOf({ pod: { envs } })).toMatchObject({
    startupProbe: { httpGet: { port, path: '/actuator/health/liveness' } },
    livenessProbe: { httpGet: { port, path: '/actuator/health/liveness' } },
    readinessProbe: { httpGet: { port, path: '/actuator/health/readiness' } },
  });
});

test("the log claim is mounted under the pod's name, and the tools read-only", () => {
  const { spec } = podOf({ log_pvc_name: 'logs' });
  expect(spec.volumes).toEqual([
    { name: 'ds-log', persistentVolumeClaim: { claimName: 'logs' } },
    { name: 'ds-soft', emptyDir: {} },
  ]);
  expect(spec.containers[0].volumeMounts).toEqual([
    { name: 'ds-log', mountPath: '/opt/dolphinscheduler/logs', subPath: 'w-podbcdfgh' },
    { name: 'ds-soft', mountPath: '/opt/soft', readOnly: true },
  ]);
});

test("a user's variable replaces a built-in one, but a user's label does not", () => {
  const pod = { envs: [{ name: 'WORKER_ALERT_LISTEN_HOST', value: 'mine' }], labels: { app: 'mine' } };
  expect(valuesOf(containerOf({ pod }), 'WORKER_ALERT_LISTEN_HOST')).toEqual(['mine']);
  expect(podOf({ pod }).metadata.labels?.app).toBe('ds-worker');
});

test.each([
  ['pa$word', 'pa$word'],
  ['pa$$word', 'pa$$$$word'],
  ['$(HOME)', '$$(HOME)'],
])('the password %s survives the kubelet as %s', (password, value) => {
  const container = containerOf({ datasource: { ...DATASOURCE, password } });
  expect(valuesOf(container, 'SPRING_DATASOURCE_PASSWORD')).toEqual([value]);
});

test('any object name and any image tag give valid names and labels', () => {
  const names = fc
    .array(fc.stringMatching(/^[a-z0-9]([-a-z0-9]{0,20}[a-z0-9])?$/), { minLength: 1, maxLength: 11 })
    .map((parts) => parts.join('.'));
  const versions = fc.constantFrom('3.2.2', '_dev', `3.2.2@sha256:${'a'.repeat(64)}`, 'v'.repeat(128));
  fc.assert(
    fc.property(names, versions, (name, version) => {
      const { metadata, spec } = workerPod(templateOf(name, specOf({ version })), newPodName(name));
      expect([spec.hostname ?? '', spec.containers[0].name].every(isDnsLabel)).toBe(true);
      expect(Object.values(metadata.labels ?? {}).every(isLabelValue)).toBe(true);
    }),
    { seed: 1 },
  );
});
