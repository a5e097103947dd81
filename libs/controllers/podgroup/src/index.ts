import type { ControllerDescriptor } from '@tutti/runtime';

export const podgroup: ControllerDescriptor = { name: 'podgroup', description: '', kinds: [], reconcilers: [], permissions: [] };
