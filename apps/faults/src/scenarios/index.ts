import { charm, domino, official } from './dask.ts';
import { dsworker } from './dsworker.ts';
import { podgroup } from './podgroup.ts';
import { runtimetaskgroup } from './runtimetaskgroup.ts';
import type { Scenario } from './scenario.ts';

export const SCENARIOS: readonly Scenario[] = [official, charm, domino, podgroup, dsworker, runtimetaskgroup];
