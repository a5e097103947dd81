import type { ControllerDescriptor } from '@tutti/runtime';
import { CURRENT, LEGACY } from './apis.ts';
import { groupMetrics, WaitMetrics } from './metrics.ts';
import { reconcilerFor } from './reconciler.ts';

export const podgroup: ControllerDescriptor = {
  name: 'podgroup',
  description: 'Reports the status of PodGroups, in both API groups of scheduler-plugins.',
  kinds: [CURRENT.kind, LEGACY.kind],
  reconcilers: [reconcilerFor(CURRENT), reconcilerFor(LEGACY)],
  permissions: [],
  services: [WaitMetrics],
  metrics: [groupMetrics(CURRENT), groupMetrics(LEGACY)],
  eventSource: 'PodGroupController',
};
