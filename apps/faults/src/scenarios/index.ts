import { charm, domino, official } from './dask.ts';
import { daskJob } from './dask-job.ts';
import { dsworker } from './dsworker.ts';
import { operation } from './operation.ts';
import { podgroup } from './podgroup.ts';
import { runtimetaskgroup } from './runtimetaskgroup.ts';
import type { Scenario } from './scenario.ts';

export const SCENARIOS: readonly Scenario[] = [
  official,
  daskJob,
  charm,
  domino,
  podgroup,
  dsworker,
  runtimetaskgroup,
  operation,
];
