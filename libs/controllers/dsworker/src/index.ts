import type { ControllerDescriptor } from '@tutti/runtime';

export const dsworker: ControllerDescriptor = { name: 'dsworker', description: '', kinds: [], reconcilers: [], permissions: [] };
