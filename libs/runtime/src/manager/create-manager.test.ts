import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeEach, expect, test } from '@jest/globals';
import { inject, injectable } from 'tsyringe';
import { createLogger, createManager, FEATURES, OPTIONS, OptionsError, valueOf } from '../index.ts';
import { shared } from '../shared.ts';

const folder = mkdtempSync(join(tmpdir(), 'create-manager-'));
afterAll(() => rmSync(folder, { recursive: true }));

/** Creating a manager sends no request, so no server is needed. */
function kubeconfigIn(namespace?) {
  const path = join(folder, `${namespace}.json`);
  const config = {
    'current-context': 'c',
    contexts: [{ name: 'c', context: { cluster: 'c', namespace } }],
    clusters: [{ name: 'c', cluster: { server: 'https://127.0.0.1:1' } }],
  };
  writeFileSync(path, JSON.stringify(config));
  return path;
}

const HOUR = {
  ...{ name: 'hour', placeholder: 'hour', description: 'When it opens', default: '9' },
  parse(text) {
    if (/^\d+$/.test(text)) return Number(text);
    throw new Error('Use a number.');
  },
};

let built;
beforeEach(() => {
  built = [];
});

@shared()
class Tally {}

@injectable()
class Recorder {
  constructor(
    @inject(FEATURES) features,
    @inject(OPTIONS) options,
    @inject(valueOf(HOUR)) hour,
    @inject(Tally) tally,
  ) {
    built.push({ features: [...features], options, hour, tally });
  }
}

function feature(name, enabledByDefault, namespaced = true) {
  const kind = { group: 'example.com', version: 'v1', plural: name.toLowerCase(), namespaced };
  const reconcilers = [{ name, for: kind, watches: [], reconciler: Recorder }];
  return { name, description: name, enabledByDefault, kinds: [kind], reconcilers };
}

const controller = (name, ...features) => ({
  name,
  kinds: [],
  reconcilers: [],
  permissions: [],
  features,
  settings: [HOUR],
});
const shop = controller('shop', feature('oldApi', true), feature('nodeApi', false, false));
const post = controller('post', feature('mail', true));
const create = (options = {}) =>
  createManager({ controllers: [shop, post], kubeconfig: kubeconfigIn(), ...options });

test("only enabled reconcilers are built, each with its own controller's features and settings", async () => {
  await create({ features: { shop: { oldApi: false, nodeApi: true } }, settings: { post: { hour: '7' } } });
  expect(built).toMatchObject([
    { features: ['nodeApi'], hour: 9 },
    { features: ['mail'], hour: 7 },
  ]);
});

test("a shared service is one for a manager's controllers, and another for the next manager", async () => {
  await create();
  await create();
  expect(built.map(({ tally }) => tally === built[0].tally)).toEqual([true, true, false, false]);
});

test('an option that is undefined takes its default', async () => {
  await create({ reconcileTimeoutMs: undefined });
  expect(built[0].options).toEqual({
    namespaces: [],
    maxConcurrentReconciles: 16,
    reconcileTimeoutMs: 120_000,
    drainTimeoutMs: 10_000,
    metricsAddress: { port: 8080 },
    healthAddress: { port: 8081 },
  });
});

test.each([
  [{}, { namespace: 'own', labels: { 'app.kubernetes.io/name': 'tutti' } }],
  [
    { managerNamespace: 'named', managerLabels: { a: 'b' } },
    { namespace: 'named', labels: { a: 'b' } },
  ],
])("with %j the manager's pods are %j", async (options, self) => {
  await create({ ...options, kubeconfig: kubeconfigIn('own') });
  expect(built[0].options.self).toEqual(self);
});

test("the lease is in the manager's namespace unless one is named, and each manager has its own identity", async () => {
  for (const leaderElectionNamespace of [undefined, 'named'])
    await create({
      controllers: [post],
      kubeconfig: kubeconfigIn('own'),
      leaderElect: true,
      leaderElectionNamespace,
    });
  const [own, named] = built.map(({ options }) => options.election);
  expect([own.namespace, named.namespace, own.identity === named.identity]).toEqual(['own', 'named', false]);
});

test.each([
  [{ controllers: undefined }, /controllers: .*expected array/],
  [{ controllers: [] }, /controllers: it lists no controller/],
  [{ controllers: ['shop'] }, /controllers\[0\]: expected a controller's descriptor/],
  [{ controllers: [shop, shop] }, /`controllers` lists shop twice/],
  [{ controllers: [controller('idle')] }, /idle has nothing left to reconcile: give it a reconciler/],
  [{ namespace: 'a' }, /Unrecognized key: "namespace"/],
  [{ namespaces: 'a' }, /namespaces: .*expected array/],
  [{ namespaces: ['a', ''] }, /namespaces\[1\]: not a valid namespace name/],
  [{ namespaces: ['a'], features: { shop: { nodeApi: true } } }, /shop cannot run with `namespaces`/],
  [{ features: { shpo: {} } }, /features\.shpo: the controllers are shop, post/],
  [{ features: { shop: { old: true } } }, /features\.shop\.old: its features are oldApi, nodeApi/],
  [{ features: { shop: { oldApi: 'false' } } }, /features\.shop\.oldApi: .*expected boolean/],
  [{ features: { post: { mail: false } } }, /switch on one of `features\.post\.mail`/],
  [{ settings: { shop: { minute: '1' } } }, /settings\.shop\.minute: its settings are hour/],
  [{ settings: { shop: { hour: 'noon' } } }, /settings\.shop\.hour: Use a number/],
  [{ managerLabels: {} }, /managerLabels: with no label it would select every pod/],
  [{ managerLabels: { 'a b': 'c' } }, /managerLabels\["a b"\]/],
  [{ metricsBindAddress: ':8080' }, /metricsBindAddress: expected \{ port \}/],
  [{ reconcileTimeoutMs: NaN }, /reconcileTimeoutMs/],
  [{ maxConcurrentReconciles: 0 }, /maxConcurrentReconciles/],
  [{ logger: console }, /logger: expected a pino logger/],
  [{ leaderElect: true }, /`leaderElect` outside a pod needs `leaderElectionNamespace`/],
  [
    { leaderElect: true, leaderElectionRenewDeadlineMs: 15_000 },
    /`leaderElectionLeaseDurationMs` must be longer/,
  ],
])('bad options are refused with the cause (%#)', async (options, message) => {
  const error = await create(options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(OptionsError);
  expect(error.message).toMatch(message);
});

test('a manager that was stopped first does not run, and no manager starts twice', async () => {
  const listeners = process.listenerCount('SIGTERM');
  const manager = await create({
    logger: createLogger({ level: 'error' }),
    metricsBindAddress: false,
    healthProbeBindAddress: false,
  });
  await expect(manager.start({})).rejects.toThrow('takes an AbortSignal');
  await manager.stop();
  await manager.start();
  expect(process.listenerCount('SIGTERM')).toBe(listeners);
  await expect(manager.start()).rejects.toThrow('starts only once');
});
