import { ConfigMaps } from '@tutti/kube';
import { allow, type ControllerDescriptor, owns } from '@tutti/runtime';
import { Notices } from './kind.ts';
import { LABELS, NoticeReconciler } from './reconciler.ts';

export const notice: ControllerDescriptor = {
  name: 'notice',
  description: 'Publishes messages in ConfigMaps.',
  kinds: [Notices],
  reconcilers: [
    {
      name: 'notice',
      for: Notices,
      watches: [owns(ConfigMaps, { selector: { matchLabels: LABELS } })],
      reconciler: NoticeReconciler,
    },
  ],
  permissions: [allow(ConfigMaps, ['create', 'patch'])],
};
