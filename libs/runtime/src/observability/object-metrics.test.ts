import { expect, test } from '@jest/globals';
import { pino } from 'pino';
import * as z from 'zod';
import { measures } from './kind-metrics.ts';
import { Metrics } from './metrics.ts';
import { reportObjects } from './object-metrics.ts';

const kindWith = (status = {}) => ({
  group: 'example.com',
  kind: 'Widget',
  plural: 'widgets',
  status: z.object(status),
});
const widget = (name, status?, metadata = {}) => ({
  metadata: { name, namespace: 'a', generation: 2, ...metadata },
  status,
});
const readiness = (status, more = {}) => ({
  conditions: [{ type: 'Ready', status, reason: 'Because', ...more }],
});

/** The lines of one scrape, without what they all share. */
async function scrape(objects, { kind = kindWith(), options = undefined, synced = true } = {}) {
  const metrics = new Metrics();
  const controller = {
    kinds: [kind],
    reconcilers: [{ for: kind }],
    metrics: options && [measures(kind, options)],
  };
  const informers = { find: () => ({ listVisible: () => (synced ? objects : undefined) }) };
  reportObjects([controller], { informers, metrics, log: pino({ enabled: false }) });
  metrics.setLeading(true);
  const lines = (await metrics.scrape()).match(/^tutti_(object|widget).*/gm) ?? [];
  return lines.map((line) => line.replace(/^tutti_|group=.*"Widget",(object_namespace="a",)?|"/g, ''));
}

test('a controller that declares no metrics gets phases from Ready, and readiness with its reason', async () => {
  const lines = await scrape([
    widget('up', readiness('True')),
    widget('down', readiness('False')),
    widget('new'),
    widget('edited', readiness('True', { observedGeneration: 1 })),
    widget('going', readiness('True'), { deletionTimestamp: '2030-01-01T00:00:00Z' }),
  ]);
  expect(lines).toEqual([
    'objects{phase=Ready} 1',
    'objects{phase=NotReady} 3',
    'objects{phase=Deleting} 1',
    'objects{phase=Unknown} 0',
    'objects_by_health{health=healthy} 1',
    'objects_by_health{health=progressing} 3',
    'objects_by_health{health=queued} 0',
    'objects_by_health{health=suspended} 0',
    'objects_by_health{health=blocked} 1',
    'objects_by_health{health=failed} 0',
    'object_ready{name=up,reason=Because} 1',
    'object_ready{name=down,reason=Because} 0',
    'object_ready{name=new,reason=NotReconciled} 0',
    'object_ready{name=edited,reason=NotReconciled} 0',
    'object_ready{name=going,reason=Deleting} 0',
    'object_awaiting_ready{name=up} 0',
    ...['down', 'new', 'edited', 'going'].map((name) => `object_awaiting_ready{name=${name}} 1`),
  ]);
});

test("a schema's enum gives the phases, and anything else is Unknown", async () => {
  const kind = kindWith({ phase: z.enum(['', 'On', 'Off']).optional() });
  const objects = ['On', 'other', '', undefined, 7].map((phase, index) => widget(`w${index}`, { phase }));
  expect((await scrape(objects, { kind })).filter((line) => line.startsWith('objects{'))).toEqual([
    'objects{phase=On} 1',
    'objects{phase=Off} 0',
    'objects{phase=Unknown} 4',
  ]);
});

test('a malformed object is still counted, and spoils only its own series', async () => {
  const options = {
    gauges: [{ name: 'tutti_widget_size', help: 'Size.', value: ({ status }) => status.box.size }],
  };
  const statuses = [
    { conditions: [null] },
    { conditions: 'none' },
    { box: { size: 'big' } },
    { box: { size: 3 } },
  ];
  const lines = await scrape(
    statuses.map((status, index) => widget(`w${index}`, status)),
    { options },
  );
  expect(lines).toEqual(expect.arrayContaining(['objects{phase=NotReady} 4', 'objects{phase=Unknown} 0']));
  expect(lines.filter((line) => line.startsWith('widget'))).toEqual(['widget_size{name=w3} 3']);
});

test('an object whose phase cannot be read is counted as Unknown', async () => {
  const options = { phases: ['Open'], phaseOf: ({ status }) => status.box.phase };
  const lines = await scrape([widget('w0', {}), widget('w1', { box: { phase: 'Open' } })], { options });
  expect(lines).toEqual(expect.arrayContaining(['objects{phase=Open} 1', 'objects{phase=Unknown} 1']));
});

test('a kind whose cache is not full has no count, rather than a wrong one', async () => {
  expect(await scrape([widget('first')], { synced: false })).toEqual([]);
});
