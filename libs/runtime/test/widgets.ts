import * as z from 'zod';
import * as runtime from '../src/index.ts';

export const Widgets = runtime.defineKind({
  ...{ group: 'example.com', version: 'v1', kind: 'Widget', plural: 'widgets', namespaced: true },
  description: 'A kind for tests.',
  statusSubresource: true,
  spec: runtime.withRules(
    z.object({
      size: runtime.int32.min(0).default(1),
      memory: runtime.quantity.optional(),
      selector: runtime.labelSelector.optional(),
      template: runtime.podTemplate.optional(),
    }),
    { rule: 'self.size != 13', message: 'not 13' },
  ),
  status: z.object({ phase: z.string().optional(), ...runtime.commonStatus }),
});
