import { CustomResourceDefinitions } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { PeerAuthentications } from '../src/apis/domino/istio.ts';
import { DominoSubject, hasOnly } from './support/domino.ts';

let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  const features = { dask: { istio: true } };
  cluster = await startTestCluster({ controllers: ['dask'], features, workloads: [new SimulatedDask()] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

test('a mutual TLS mode is reported until Istio is installed, and then kept', async () => {
  const subject = await DominoSubject.running(cluster, 0, { istioMutualTLSMode: 'STRICT' });
  await subject.reaches('IstioNotInstalled', 'SettingsApplied');
  await expectNoWritesAtRest(cluster, manager);
  expect(await subject.events()).toEqual(['Warning IstioNotInstalled']);

  const { group, version, kind, plural } = PeerAuthentications;
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  await cluster.client.create(CustomResourceDefinitions, {
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: 'Namespaced',
      names: { kind, plural },
      versions: [{ name: version, served: true, storage: true, schema }],
    },
  });
  await eventually(() => cluster.client.list(PeerAuthentications));
  await subject.edit({ istioMutualTLSMode: 'PERMISSIVE' });
  await subject.reaches('Applied', 'SettingsApplied');
  await subject.edit({ istioMutualTLSMode: 'STRICT' });
  await subject.settles(0);
  expect((await subject.child(PeerAuthentications)).spec).toEqual({
    selector: { matchLabels: { 'app.kubernetes.io/name': 'dask', 'app.kubernetes.io/instance': 'calc' } },
    mtls: { mode: 'STRICT' },
  });
  await expectNoWritesAtRest(cluster, manager);
  await subject.edit({ istioMutualTLSMode: '' });
  await hasOnly(subject, PeerAuthentications, []);
});

test('with the Istio feature off, a mode is reported and nothing is made', async () => {
  await manager.stop();
  manager = await cluster.startManager({ args: ['--dask-istio=false'] });
  const subject = await DominoSubject.running(cluster, 0, { istioMutualTLSMode: 'STRICT' });
  await subject.reaches('IstioDisabled', 'SettingsApplied');
  expect(await subject.names(PeerAuthentications)).toEqual([]);
});
