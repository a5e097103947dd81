import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { repositoryPath } from '@tutti/testing';
import { build } from 'esbuild';
import { lostAnswers } from './faults/answers.ts';
import type { Fault, Setting } from './faults/fault.ts';
import { frozenLeader } from './faults/leaders.ts';
import { stalePods } from './faults/watches.ts';
import type { Invariant } from './invariants.ts';
import type { Run } from './run.ts';

/** Something that the product does to stay correct, and how the harness must fail without it. */
export interface Safeguard {
  name: string;
  title: string;
  /** A module of the product, and code to append to it. */
  module: string;
  patch: string;
  scenario: string;
  fault: Fault;
  breaks: Invariant;
  /** For a violation that shows only as a halt. */
  patienceMs?: number;
}

export const ownWrites: Safeguard = {
  name: 'no-own-writes',
  title: 'A reconciler sees its own writes',
  module: 'libs/runtime/src/controller/writes-in-flight.ts',
  patch: 'WritesInFlight.prototype.settle = async () => {};',
  scenario: 'dsworker',
  fault: stalePods,
  breaks: 'surplus pod',
};

export const SAFEGUARDS: readonly Safeguard[] = [
  ownWrites,
  {
    name: 'no-lease-check',
    title: 'A leader stops when its lease runs out',
    module: 'libs/runtime/src/election/leader-elector.ts',
    patch: 'LeaderElector.prototype.lose = () => {};',
    scenario: 'dsworker',
    fault: frozenLeader,
    breaks: 'write by a deposed leader',
  },
  {
    name: 'no-retirement',
    title: 'A Dask worker retires before it goes',
    module: 'libs/controllers/dask/src/engine/workers/removal.ts',
    patch: "stepFor = () => ({ action: 'drop' });",
    scenario: 'dask-official',
    fault: lostAnswers,
    breaks: 'result lost',
  },
  {
    name: 'no-wait-for-tasks',
    title: 'A Dask worker finishes its tasks before it retires',
    module: 'libs/controllers/dask/src/engine/workers/removal.ts',
    patch: "nextStep = () => 'retire';",
    scenario: 'dask-official',
    fault: lostAnswers,
    breaks: 'task restarted',
  },
  {
    name: 'no-adoption-check',
    title: "Only an object's own orphans are adopted",
    module: 'libs/controllers/dsworker/src/pod-set/membership.ts',
    patch: 'mayAdopt = () => true;',
    scenario: 'dsworker',
    fault: stalePods,
    breaks: 'foreign object touched',
  },
  {
    name: 'no-whole-release',
    title: 'An admitted gang loses every gate',
    module: 'libs/controllers/podgroup/src/admission/states.ts',
    patch: `const whole = nextStep;
      nextStep = (state, circumstances) => {
        const step = whole(state, circumstances);
        return { ...step, release: step.release.filter(({ metadata }) => metadata.name !== 'victim-0') };
      };`,
    scenario: 'podgroup',
    fault: lostAnswers,
    breaks: 'gang half released',
    patienceMs: 10_000,
  },
  {
    name: 'no-progress-record',
    title: "A command's success is recorded",
    module: 'libs/controllers/runtimetaskgroup/src/task/attempts.ts',
    patch: 'advance = (status) => status;',
    scenario: 'runtimetaskgroup',
    fault: lostAnswers,
    breaks: 'command run twice',
  },
  {
    name: 'no-finalizer-removal',
    title: 'A finalizer goes when its work is done',
    module: 'libs/runtime/src/objects/metadata.ts',
    patch: 'Finalizers.prototype.remove = async (context, resource, object) => object;',
    scenario: 'dsworker',
    fault: lostAnswers,
    breaks: 'stuck finalizer',
    patienceMs: 10_000,
  },
];

/** Plays the safeguard's fault against a bundle that lacks it. */
export async function playWithout(safeguard: Safeguard, setting: Setting): Promise<Run[]> {
  const { stage } = setting;
  const { patienceMs } = stage;
  const references = setting.references.filter(({ scenario }) => scenario.name === safeguard.scenario);
  await stage.stopReplicas();
  stage.bundle = await bundleWithout(safeguard, stage.cluster.plane.sandbox.folder);
  stage.patienceMs = safeguard.patienceMs ?? patienceMs;
  try {
    return await safeguard.fault.inject({ ...setting, references, runsEach: 2 });
  } finally {
    await stage.stopReplicas();
    stage.bundle = undefined;
    stage.patienceMs = patienceMs;
  }
}

async function bundleWithout({ name, module, patch }: Safeguard, folder: string): Promise<string> {
  const outfile = join(folder, `${name}.mjs`);
  const path = repositoryPath(module);
  const contents = `${await readFile(path, 'utf8')}\n${patch}\n`;
  await build({
    entryPoints: [repositoryPath('apps/manager/src/main.ts')],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    logLevel: 'error',
    banner: { js: "const require = (await import('node:module')).createRequire(import.meta.url);" },
    plugins: [
      {
        name: 'patch',
        setup: (bundler) =>
          bundler.onLoad({ filter: new RegExp(`${module}$`) }, () => ({ contents, loader: 'ts' })),
      },
    ],
  });
  return outfile;
}
