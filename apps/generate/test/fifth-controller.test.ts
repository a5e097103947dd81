import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { ConfigMaps } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  findCondition,
  RELEASE,
  RELEASE_NAMESPACE,
  repositoryPath,
  startTestCluster,
} from '@tutti/testing';
import { build } from 'esbuild';

const guide = readFileSync(repositoryPath('docs/write-a-controller.md'), 'utf8');
const blocks = (language) =>
  [...guide.matchAll(new RegExp(`^\`\`\`${language}\\n([^]*?)^\`\`\``, 'gm'))].map(([, text]) => text);
const key = { namespace: 'default', name: 'hello' };
let cluster, manager;

/** Bundles a program as if the guide's line had been added to the manager. */
async function bundleWithNotice(entry, outfile) {
  const addLine = ({ path }) => ({
    loader: 'ts',
    contents: `import { notice } from '@tutti/notice';\n${readFileSync(path, 'utf8').replace(/,?\s*\];\s*$/, ', notice];')}`,
  });
  await build({
    ...entry,
    outfile,
    ...{ bundle: true, platform: 'node', format: 'esm' },
    banner: {
      js: "import { createRequire as makeRequire } from 'node:module'; const require = makeRequire(import.meta.url);",
    },
    plugins: [
      { name: 'notice', setup: ({ onLoad }) => onLoad({ filter: /manager.src.controllers\.ts$/ }, addLine) },
    ],
  });
  return outfile;
}

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  const { sandbox } = cluster.plane;
  const copy = (path) => join(sandbox.folder, 'checkout', path);
  cpSync(repositoryPath('deploy/helm/tutti'), copy('deploy/helm/tutti'), { recursive: true });

  const generator = await bundleWithNotice(
    { entryPoints: [repositoryPath('apps/generate/src/main.ts')] },
    copy('apps/generate/src/main.mjs'),
  );
  await sandbox.run(process.execPath, [generator]);
  const values = ['--set=replicas=0', '--set=controllers.notice.enabled=true'];
  await cluster.helm(['upgrade', RELEASE, copy('deploy/helm/tutti'), '-n', RELEASE_NAMESPACE, ...values]);

  process.env.TUTTI_BUNDLE = await bundleWithNotice(
    { entryPoints: [repositoryPath('apps/manager/src/main.ts')] },
    copy('tutti.mjs'),
  );
  manager = await cluster.startManager({ args: ['--controllers=notice'] });
});
afterAll(() => cluster.stop());

const published = (text) =>
  eventually(async () => expect((await cluster.client.get(ConfigMaps, key)).data).toEqual({ text }));

test("the guide's code is the example package's, to the letter", () => {
  const files = ['kind', 'reconciler', 'index'].map((name) =>
    readFileSync(repositoryPath(`libs/controllers/notice/src/${name}.ts`), 'utf8'),
  );
  expect(blocks('ts').slice(0, 3)).toEqual(files);
});

test('with one line in the manager, the example is generated, installed and run', async () => {
  await eventually(() => cluster.kubectl(['apply', '--validate=strict', '-f', '-'], blocks('yaml')[0]));
  await cluster.kubectl(['wait', '--for=condition=Ready', '--timeout=60s', 'notice/hello']);
  await published('Hello, cluster');
  await cluster.kubectl(['patch', 'notice/hello', '--type=merge', '-p', '{"spec":{"loud":true}}']);
  await published('HELLO, CLUSTER');
  await cluster.client.delete(ConfigMaps, key);
  await published('HELLO, CLUSTER');
  expect(await manager.metric('tutti_objects', { kind: 'Notice', phase: 'Ready' })).toBe(1);
  await expectNoWritesAtRest(cluster, manager);
});

test("somebody else's ConfigMap is reported, and left alone", async () => {
  const foreign = await cluster.client.create(ConfigMaps, { metadata: { ...key, name: 'taken' } });
  await cluster.kubectl(['apply', '-f', '-'], blocks('yaml')[0].replace('name: hello', 'name: taken'));
  await eventually(async () => {
    const notice = JSON.parse(await cluster.kubectl(['get', 'notice/taken', '-o', 'json']));
    expect(findCondition(notice, 'Ready')).toMatchObject({ status: 'False', reason: 'NameConflict' });
  });
  expect(await cluster.client.get(ConfigMaps, foreign.metadata)).toEqual(foreign);
});
