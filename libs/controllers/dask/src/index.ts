import type { ControllerDescriptor } from '@tutti/runtime';

export const dask: ControllerDescriptor = { name: 'dask', description: '', kinds: [], reconcilers: [], permissions: [] };
