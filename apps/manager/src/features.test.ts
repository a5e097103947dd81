import { expect, test } from '@jest/globals';
import { createLogger, FEATURES, OPTIONS } from '@tutti/runtime';
import { Command } from 'commander';
import { inject, injectable } from 'tsyringe';
import { compose } from './compose.ts';
import { managerFlags } from './flags.ts';
import { runtimeOptions, selectControllers } from './settings.ts';

const built = [];

@injectable()
class Recorder {
  constructor(@inject(FEATURES) features, @inject(OPTIONS) { self }) {
    built.push({ features: [...features], self });
  }
}

function feature(name, enabledByDefault, namespaced = true) {
  const kind = { group: 'example.com', version: 'v1', plural: name.toLowerCase(), namespaced };
  const reconcilers = [{ name, for: kind, watches: [], reconciler: Recorder }];
  return { name, description: name, enabledByDefault, kinds: [kind], reconcilers };
}

const controller = (name, ...features) => ({ name, kinds: [], reconcilers: [], permissions: [], features });
const known = [
  controller('shop', feature('oldApi', true), feature('nodeApi', false, false), {
    name: 'mesh',
    description: 'mesh',
    enabledByDefault: false,
  }),
  controller('post-office', feature('mail', true)),
];

function parse(args) {
  const program = new Command().exitOverride().configureOutput({ writeErr: () => undefined });
  for (const option of managerFlags(known)) program.addOption(option);
  return program.parse(args, { from: 'user' }).opts();
}

const enabledBy = (args) =>
  selectControllers(known, parse(args)).flatMap(({ enabledFeatures }) => [...enabledFeatures]);

test.each([
  [[], ['oldApi', 'mail']],
  [['--shop-mesh'], ['oldApi', 'mesh', 'mail']],
  [
    ['--shop-old-api=false', '--shop-node-api=true'],
    ['nodeApi', 'mail'],
  ],
  [
    ['--shop-old-api=', '--shop-mesh='],
    ['oldApi', 'mail'],
  ],
  [['--controllers=shop', '--post-office-mail=false'], ['oldApi']],
  [['--namespaces=a'], ['oldApi', 'mail']],
])('%j enables %j', (args, names) => {
  expect(enabledBy(args)).toEqual(names);
});

test.each([
  [
    ['--shop-old-api=false', '--shop-mesh'],
    'shop has nothing left to reconcile: switch on one of --shop-old-api, --shop-node-api, or leave shop out',
  ],
  [['--post-office-mail=false'], 'post-office has nothing left'],
  [['--controllers=shop', '--shop-node-api', '--namespaces=a'], 'shop cannot run with --namespaces'],
  [['--shop-mesh=maybe'], 'Use true or false'],
])('%j is refused', (args, message) => {
  expect(() => enabledBy(args)).toThrow(message);
});

const DEFAULT_LABELS = { 'app.kubernetes.io/name': 'tutti' };

test.each([
  [[], undefined, undefined],
  [[], 'own', { namespace: 'own', labels: DEFAULT_LABELS }],
  [['--manager-namespace=named', '--manager-labels=a=b'], 'own', { namespace: 'named', labels: { a: 'b' } }],
])("with %j in the namespace %s, the manager's pods are %j", (args, namespace, self) => {
  expect(runtimeOptions(parse(args), namespace).self).toEqual(self);
});

test("only enabled reconcilers are built, and each learns of its own controller's features", () => {
  const flags = parse(['--shop-mesh']);
  compose({
    controllers: selectControllers(known, flags),
    // Composing sends no request.
    access: { cluster: { server: 'https://127.0.0.1:1' }, user: {} },
    transport: {},
    options: runtimeOptions(flags, 'own'),
    log: createLogger({ level: 'error', format: 'json' }),
  });
  const self = { namespace: 'own', labels: DEFAULT_LABELS };
  expect(built).toEqual([
    { features: ['oldApi', 'mesh'], self },
    { features: ['mail'], self },
  ]);
});
