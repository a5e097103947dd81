import { isDeleting, type Pod } from '@tutti/kube';
import { findCondition } from '@tutti/testing';
import { type AnyObject, DaskJobs } from '../kinds.ts';
import type { Plot } from '../plot.ts';
import { officialSpec } from './dask.ts';
import { NAME } from './replicated.ts';
import { deleteChild, isReady, recreate, type Scenario } from './scenario.ts';

const jobOf = (plot: Plot): AnyObject | undefined => plot.find(DaskJobs, NAME);
const runnerOf = (plot: Plot): Pod | undefined =>
  plot.pods.find(({ metadata }) => metadata.name === `${NAME}-runner`);

function ask(plot: Plot, change: object = {}, { replicas = 1, broken = false } = {}): Promise<unknown> {
  const spec = {
    job: { spec: { containers: [{ name: 'job', image: 'job:1' }] } },
    cluster: { spec: officialSpec({ replicas, version: 1 }, broken) },
    ...change,
  };
  return plot.apply(DaskJobs, { metadata: { namespace: plot.id, name: NAME }, spec });
}

const makeAnew = (plot: Plot): Promise<unknown> => recreate(plot, jobOf(plot), () => ask(plot));

export const daskJob: Scenario = {
  name: 'dask-job',
  prepare: (plot) =>
    plot.plantPod(
      'runner',
      { 'dask.org/cluster-name': NAME, 'dask.org/component': 'job-runner' },
      { owned: true },
    ),
  steps: [
    {
      name: 'submit',
      maxPods: 1,
      act: (plot) => ask(plot),
      isDone: (plot) => isReady(jobOf(plot)) && plot.pods.length === 3,
    },
    {
      name: 'succeed',
      skipsVelero: true,
      maxPods: 1,
      act: async (plot) => {
        const runner = runnerOf(plot);
        if (runner?.status?.phase === 'Running') await plot.cluster.nodes.succeed(runner.metadata);
      },
      // The runner stays, for its log.
      isDone: (plot) =>
        findCondition(jobOf(plot), 'Complete')?.status === 'True' &&
        plot.objects.length === 2 &&
        !plot.objects.some(isDeleting),
    },
    {
      name: 'delete',
      maxPods: 0,
      act: (plot) => plot.delete(jobOf(plot)),
      isDone: (plot) => plot.objects.length === 0,
    },
  ],
  mischief: {
    during: 'submit',
    maxPods: 3,
    moves: [
      (plot) => ask(plot),
      (plot) => ask(plot, { suspend: true }),
      (plot) => ask(plot, {}, { replicas: 2 }),
      (plot) => ask(plot, {}, { broken: true }),
      (plot) => plot.mayBeRefused(ask(plot, { backoffLimit: -1 })),
      deleteChild,
      makeAnew,
    ],
    // A job whose runner was deleted has failed for good.
    repent: makeAnew,
  },
};
