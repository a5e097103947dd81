import { expect, test } from '@jest/globals';
import { crdsOf, effectiveController, MANAGER_DEFAULTS } from '@tutti/runtime';
import { Command } from 'commander';
import { managerFlags } from './flags.ts';
import { HINTS, managerOptions } from './manager-options.ts';

function feature(name, enabledByDefault, namespaced = true) {
  const kind = { group: 'example.com', version: 'v1', plural: name.toLowerCase(), namespaced };
  return { name, description: name, enabledByDefault, kinds: [kind], reconcilers: [{ name }] };
}

const controller = (name, ...features) => ({ name, kinds: [], reconcilers: [], permissions: [], features });
const mesh = { name: 'mesh', description: 'mesh', enabledByDefault: false };
const openingHour = {
  ...{ name: 'openingHour', placeholder: 'hour', description: 'When it opens', default: '9' },
  parse(text) {
    if (/^\d+$/.test(text)) return Number(text);
    throw new Error('Use a number.');
  },
};
const shop = {
  ...controller('shop', feature('oldApi', true), feature('nodeApi', false, false), mesh),
  settings: [openingHour],
};
const known = [
  shop,
  controller('post-office', feature('mail', true)),
  controller('nodes', feature('repair', true, false)),
];

function optionsOf(args) {
  const program = new Command().exitOverride().configureOutput({ writeErr: () => undefined });
  for (const option of managerFlags(known)) program.addOption(option);
  return managerOptions(known, program.parse(args, { from: 'user' }).opts());
}

test.each([
  [[], ['shop', 'post-office', 'nodes']],
  [['--controllers=nodes,shop'], ['shop', 'nodes']],
  [['--controllers=*,-post-office'], ['shop', 'nodes']],
  [['--namespaces=team'], ['shop', 'post-office']],
  [['--namespaces=team', '--shop-node-api'], ['post-office']],
])('%j runs %j', (args, names) => {
  expect(optionsOf(args).controllers.map(({ name }) => name)).toEqual(names);
});

test.each([
  [[], ['oldApi']],
  [['--shop-mesh'], ['oldApi', 'mesh']],
  [['--shop-old-api=false', '--shop-node-api=true'], ['nodeApi']],
  [['--shop-old-api=', '--shop-mesh='], ['oldApi']],
])('%j enables %j', (args, names) => {
  expect([...effectiveController(shop, optionsOf(args)).enabledFeatures]).toEqual(names);
});

test("the flags' defaults are the library's", () => {
  expect(optionsOf([])).toMatchObject(MANAGER_DEFAULTS);
});

test('each flag reaches its own option', () => {
  const args = `--controllers=shop --opening-hour=7 --kubeconfig=file --manager-namespace=own --manager-labels=a=b
    --leader-elect --leader-election-namespace=leases --leader-election-id=id --leader-election-lease-duration=9s
    --leader-election-renew-deadline=8s --leader-election-retry-period=1s --metrics-bind-address=0
    --health-probe-bind-address=localhost:1 --max-concurrent-reconciles=2 --reconcile-timeout=3s
    --graceful-shutdown-timeout=4s --kube-api-qps=5 --kube-api-burst=6 --namespaces=a,b
    --metrics-secure --metrics-cert-path=folder --metrics-cert-name=cert --metrics-cert-key=key`;
  expect(optionsOf(args.split(/\s+/))).toEqual({
    controllers: [shop],
    features: { shop: { oldApi: true, nodeApi: false, mesh: false } },
    settings: { shop: { openingHour: '7' } },
    namespaces: ['a', 'b'],
    kubeconfig: 'file',
    managerNamespace: 'own',
    managerLabels: { a: 'b' },
    leaderElect: true,
    leaderElectionNamespace: 'leases',
    leaderElectionId: 'id',
    leaderElectionLeaseDurationMs: 9000,
    leaderElectionRenewDeadlineMs: 8000,
    leaderElectionRetryPeriodMs: 1000,
    metricsBindAddress: false,
    metricsSecure: true,
    metricsCertPath: 'folder',
    metricsCertName: 'cert',
    metricsCertKey: 'key',
    healthProbeBindAddress: { host: 'localhost', port: 1 },
    maxConcurrentReconciles: 2,
    reconcileTimeoutMs: 3000,
    gracefulShutdownTimeoutMs: 4000,
    kubeApiQps: 5,
    kubeApiBurst: 6,
    hints: HINTS,
  });
});

test.each(Object.keys(MANAGER_DEFAULTS))('a message about %s names a flag that exists', (option) => {
  expect(managerFlags(known).map(({ long }) => long)).toContain(HINTS.option(option));
});

test.each([
  [
    ['--controllers=*,-c'],
    'unknown controller "-c" in --controllers; the controllers are shop, post-office, nodes',
  ],
  [['--controllers=-shop'], 'selects nothing'],
  [['--controllers=shop,-shop'], 'both names shop and leaves it out'],
  [['--controllers=*,nodes', '--namespaces=a'], 'nodes cannot run with --namespaces'],
  [['--controllers=shop', '--shop-node-api', '--namespaces=a'], 'shop cannot run with --namespaces'],
  [
    ['--shop-old-api=false', '--shop-mesh'],
    'shop has nothing left to reconcile: switch on one of --shop-old-api, --shop-node-api, or leave shop out of --controllers',
  ],
  [['--post-office-mail=false'], 'post-office has nothing left'],
  [['--metrics-cert-path=folder'], '--metrics-cert-path needs --metrics-secure'],
  [['--metrics-secure', '--metrics-cert-key=key'], '--metrics-cert-key needs --metrics-cert-path'],
  [
    ['--metrics-secure', '--metrics-cert-path=folder', '--metrics-cert-name='],
    '--metrics-cert-name names no file',
  ],
  [['--shop-mesh=maybe'], 'Use true or false'],
  [['--opening-hour=noon'], "'--opening-hour <hour>' argument 'noon' is invalid. Use a number."],
  [
    ['--leader-elect', '--leader-election-renew-deadline=15s'],
    '--leader-election-lease-duration must be longer than --leader-election-renew-deadline',
  ],
  [
    ['--leader-elect', '--leader-election-retry-period=9s'],
    'longer than 1.2 times --leader-election-retry-period',
  ],
])('%j is refused', (args, message) => {
  expect(() => crdsOf(optionsOf(args))).toThrow(message);
});

test.each([
  [[], ''],
  [['--shop-mesh'], ''],
  [['--shop-old-api=false', '--shop-node-api'], ' --shop-old-api=false --shop-node-api=true'],
])('with %j the command that prints the CRDs adds %j', (args, flags) => {
  expect(HINTS.installCrds(effectiveController(shop, optionsOf(args)))).toContain(
    `: tutti crds --controllers=shop${flags} | kubectl apply`,
  );
});
