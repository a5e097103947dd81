import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { compileSelector } from '@tutti/kube';
import { ensureBinaries, ensureHelm3, repositoryPath } from '@tutti/testing';
import { parse } from 'yaml';

export const CHART = repositoryPath('deploy/helm/tutti');
const binaries = await ensureBinaries();
export const HELMS = [
  { major: 3, binary: await ensureHelm3() },
  { major: 4, binary: binaries.helm },
];

export const EVERYTHING = [
  'controllers.runtimetaskgroup.enabled',
  'agent.enabled',
  'agent.createNamespace',
  'metrics.secure.enabled',
  'metrics.scrapeAnnotations',
  'metrics.serviceMonitor.enabled',
  'metrics.prometheusRule.enabled',
  'metrics.dashboard.enabled',
  'networkPolicy.enabled',
].map((value) => `--set=${value}=true`);

// Most renders repeat the CRDs, which take longer to parse than Helm takes to run.
const parsed = new Map();
function parseOnce(document) {
  if (!parsed.has(document)) parsed.set(document, JSON.stringify(parse(document, { version: '1.1' })));
  return JSON.parse(parsed.get(document));
}

/** Runs one Helm, with a home in the sandbox. Without a kubeconfig it can reach no cluster. */
export function helmIn(sandbox, binary = binaries.helm, kubeconfig = join(sandbox.folder, 'no-kubeconfig')) {
  const env = {
    HOME: sandbox.folder,
    KUBECONFIG: kubeconfig,
    GOGC: '300',
    PATH: [dirname(binary), dirname(binaries.kubectl), '/usr/bin', '/bin'].join(':'),
  };
  const run = (args, stdin?) => sandbox.run(binary, args, { env, stdin });
  const shell = (script, variables = {}) =>
    sandbox.run('/bin/sh', ['-ec', script], { env: { ...env, ...variables } });
  return {
    run,
    shell,

    /** The chart's objects. The values go in as a file, where Helm reads numbers as floats. */
    async render(
      values = {},
      { args = [], release = 'tutti', namespace = 'tutti-system', chart = CHART } = {},
    ) {
      const command = ['template', release, chart, `--namespace=${namespace}`, '--values=-', ...args];
      const output = await run(command, JSON.stringify(values));
      return output.split(/^---$/m).map(parseOnce).filter(Boolean);
    },

    /** Runs the shell blocks under a heading of a page, in a folder that stands for the user's clone. */
    async followDocs(page, heading, variables = {}) {
      const sections = readFileSync(repositoryPath(`docs/${page}`), 'utf8').split(/^#+ /m);
      const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? '';
      const script = [...section.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block).join('');
      if (!script) throw new Error(`docs/${page} has no commands under "${heading}"`);
      return shell(script, variables);
    },
  };
}

/** Gives the sandbox what the documented commands expect: the chart's path, and a values.yaml. */
export function prepareClone(sandbox, values) {
  symlinkSync(repositoryPath('deploy'), join(sandbox.folder, 'deploy'));
  writeFileSync(join(sandbox.folder, 'values.yaml'), JSON.stringify(values));
}

/** A copy of the chart in which both PodGroup CRDs have gained `newField`. */
export function newerChartIn(sandbox) {
  const chart = join(sandbox.folder, 'newer');
  cpSync(CHART, chart, { recursive: true });
  for (const group of ['x-k8s.io', 'sigs.k8s.io']) {
    const file = join(chart, `generated/podgroup/crds/podgroups.scheduling.${group}.yaml`);
    writeFileSync(
      file,
      readFileSync(file, 'utf8').replace(/^( +)minMember:$/m, '$1newField: { type: string }\n$&'),
    );
  }
  return chart;
}

export const matchesSelector = (selector, labels) => compileSelector(selector).matches(labels);

export function one(objects, kind, name?) {
  const found = objects.filter((object) => object.kind === kind && (!name || object.metadata.name === name));
  if (found.length !== 1) throw new Error(`Found ${found.length} of ${kind} ${name ?? ''}`);
  return found[0];
}

export const managerOf = (objects) => one(objects, 'Deployment').spec.template.spec.containers[0];

/** Stands in for somebody else's CRD. */
export function looseCrd(
  group,
  kind,
  plural,
  version,
  schema = { 'x-kubernetes-preserve-unknown-fields': true },
) {
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      names: { kind, plural },
      scope: 'Namespaced',
      versions: [
        {
          name: version,
          served: true,
          storage: true,
          schema: { openAPIV3Schema: { type: 'object', ...schema } },
        },
      ],
    },
  };
}
