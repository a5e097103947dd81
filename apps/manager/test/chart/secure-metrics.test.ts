import { afterAll, expect, test } from '@jest/globals';
import { Sandbox } from '@tutti/testing';
import { helmIn, managerOf, one } from './helm.ts';

const sandbox = new Sandbox();
afterAll(() => sandbox.close());
const { render } = helmIn(sandbox);

const renderSecure = (secure: object, serviceMonitor: object = {}) =>
  render({
    metrics: {
      secure: { enabled: true, ...secure },
      scrapeAnnotations: true,
      serviceMonitor: { enabled: true, ...serviceMonitor },
    },
  });
const endpointOf = (objects: object[]) => one(objects, 'ServiceMonitor').spec.endpoints[0];

test('by default there is no flag, and no permission for reviews', async () => {
  expect(JSON.stringify(await render())).not.toMatch(/metrics-secure|tokenreviews|metrics-reader|helm-test/);
});

test('with a self-signed certificate, scrapers are told to use TLS and their own token', async () => {
  const objects = await renderSecure({ readers: [{ namespace: 7, name: 8 }] });
  const { template } = one(objects, 'Deployment').spec;
  expect(managerOf(objects).args.filter((flag) => flag.startsWith('--metrics'))).toEqual([
    '--metrics-secure',
  ]);
  expect(template.spec.volumes).toBeUndefined();
  expect(template.metadata.annotations['prometheus.io/scheme']).toBe('https');
  expect(one(objects, 'Service').spec.ports).toMatchObject([{ port: 8080, appProtocol: 'https' }]);
  expect(endpointOf(objects)).toEqual({
    port: 'metrics',
    path: '/metrics',
    scheme: 'https',
    bearerTokenFile: '/var/run/secrets/kubernetes.io/serviceaccount/token',
    tlsConfig: { insecureSkipVerify: true },
  });
  expect(one(objects, 'ClusterRoleBinding', 'tutti-system:tutti:metrics-reader').subjects).toEqual([
    { kind: 'ServiceAccount', namespace: 'tutti-system', name: one(objects, 'Pod').spec.serviceAccountName },
    { kind: 'ServiceAccount', namespace: '7', name: '8' },
  ]);
});

test("a given certificate is verified, and helm test's pod does not get its key", async () => {
  const objects = await renderSecure({ certificateSecret: 1, caKey: 'root.pem' }, { tokenSecret: 2 });
  expect(endpointOf(objects)).toEqual({
    port: 'metrics',
    path: '/metrics',
    scheme: 'https',
    authorization: { credentials: { name: '2', key: 'token' } },
    tlsConfig: {
      serverName: 'tutti-metrics.tutti-system.svc',
      ca: { secret: { name: '1', key: 'root.pem' } },
    },
  });
  expect(one(objects, 'Pod').spec.volumes).toEqual([
    { name: 'ca', secret: { secretName: '1', items: [{ key: 'root.pem', path: 'ca.crt' }] } },
  ]);
});

test("with no CA of its own, it is verified against the system's", async () => {
  const objects = await renderSecure({ certificateSecret: 'public', caKey: '', serverName: 'example.com' });
  expect(endpointOf(objects).tlsConfig).toEqual({ serverName: 'example.com' });
  expect(one(objects, 'Pod').spec.volumes).toBeUndefined();
});

test('a certificate that would not be served is refused', async () => {
  await expect(renderSecure({ enabled: false, certificateSecret: 'unused' })).rejects.toThrow(
    'metrics.secure.certificateSecret needs metrics.secure.enabled=true',
  );
});
