import { expect, test } from '@jest/globals';
import * as z from 'zod';
import { incompatibilityOf } from './crd-compatibility.ts';
import { crdOf } from './crd.ts';
import { defineKind, readSpec } from './custom-kind.ts';
import { embedded } from './schemas.ts';

const kind = defineKind({
  ...{
    group: 'example.com',
    version: 'v1',
    kind: 'Thing',
    plural: 'things',
    namespaced: true,
    description: '',
  },
  statusSubresource: true,
  spec: z.object({ size: z.int().default(1), parts: z.array(z.object({ name: z.string() })).optional() }),
  status: z.object({ phase: z.string(), items: z.array(z.object({ id: z.string(), time: z.string() })) }),
});

test.each([
  [{}, undefined],
  [{ status: embedded() }, undefined],
  [{ version: 'v2' }, 'does not serve version v1'],
  [{ statusSubresource: false }, 'lacks the status subresource'],
  [{ status: z.object({}) }, 'would drop status.phase, status.items'],
  [
    { status: z.object({ phase: z.string(), items: z.array(z.object({ id: z.string() })) }) },
    'would drop status.items.time',
  ],
])('an installed CRD that differs in %# gives %s', (difference, verdict) => {
  expect(incompatibilityOf(kind, crdOf({ ...kind, ...difference }))).toBe(verdict);
});

test('a stored spec gets its defaults, and a bad one names the field', () => {
  expect(readSpec(kind, {})).toEqual({ size: 1 });
  expect(readSpec(kind, { spec: { parts: [{}] } })).toMatchObject({
    reason: 'InvalidSpec',
    terminal: true,
    message: expect.stringMatching(/^spec\.parts\.0\.name: /),
  });
});

test('a list may have 1000 entries, and only its first faults are named', () => {
  const read = (length, part) => readSpec(kind, { spec: { parts: Array(length).fill(part) } });
  expect(read(1000, { name: 'a' }).parts).toHaveLength(1000);
  expect(read(1001, { name: 'a' }).message).toBe(
    'spec.parts: it has 1001 entries, and may have at most 1000',
  );
  expect(read(1000, {}).message).toMatch(/spec\.parts\.9\.name: [^;]*; and 990 more$/);
});
