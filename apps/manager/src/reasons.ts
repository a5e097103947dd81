import { DASK_REASONS } from '@tutti/dask';
import { DSWORKER_REASONS } from '@tutti/dsworker';
import { PODGROUP_REASONS } from '@tutti/podgroup';
import type { ReasonCatalogue } from '@tutti/runtime';
import { RUNTIMETASKGROUP_REASONS } from '@tutti/runtimetaskgroup';

/** By controller. It is for the generator: importing it into the command would put its text into the bundle. */
export const REASON_CATALOGUES: Readonly<Record<string, ReasonCatalogue>> = {
  dask: DASK_REASONS,
  podgroup: PODGROUP_REASONS,
  dsworker: DSWORKER_REASONS,
  runtimetaskgroup: RUNTIMETASKGROUP_REASONS,
};
