import { dask } from '@tutti/dask';
import { dsworker } from '@tutti/dsworker';
import { podgroup } from '@tutti/podgroup';
import type { ControllerDescriptor } from '@tutti/runtime';
import { runtimetaskgroup } from '@tutti/runtimetaskgroup';

export const CONTROLLERS: readonly ControllerDescriptor[] = [dask, podgroup, dsworker, runtimetaskgroup];
