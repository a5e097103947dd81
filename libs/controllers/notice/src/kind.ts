import { commonStatus, defineKind, int32, type ObjectOf } from '@tutti/runtime';
import * as z from 'zod';

export const Notices = defineKind({
  group: 'example.com',
  version: 'v1alpha1',
  kind: 'Notice',
  plural: 'notices',
  namespaced: true,
  description: 'A message, published in a ConfigMap of the same name.',
  statusSubresource: true,
  spec: z.object({
    message: z.string().min(1).describe('The text to publish.'),
    loud: z.boolean().default(false).describe('Publishes it in capitals.'),
  }),
  status: z.object({
    ...commonStatus,
    length: int32.optional().describe('The length of the published text.'),
  }),
});

export type Notice = ObjectOf<typeof Notices>;
export type NoticeSpec = z.output<typeof Notices.spec>;
