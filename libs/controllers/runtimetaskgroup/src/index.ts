import type { ControllerDescriptor } from '@tutti/runtime';

export const runtimetaskgroup: ControllerDescriptor = { name: 'runtimetaskgroup', description: '', kinds: [], reconcilers: [], permissions: [] };
