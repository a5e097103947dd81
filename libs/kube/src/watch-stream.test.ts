import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { KubeError } from './errors.ts';
import { JsonEvents } from './watch-stream.ts';

function decode(chunks, maxEventBytes?, events = []) {
  const splitter = new JsonEvents(maxEventBytes);
  for (const chunk of chunks) {
    splitter.add(Buffer.from(chunk));
    for (let event = splitter.next(); event; event = splitter.next()) events.push(event);
  }
  return { events, isInsideEvent: splitter.isInsideEvent };
}

test('events survive being cut into chunks anywhere, even inside a character', () => {
  const property = fc.property(
    fc.array(fc.string({ unit: 'grapheme' })),
    fc.array(fc.nat()),
    (names, cuts) => {
      const events = names.map((name) => ({
        type: 'ADDED',
        object: { metadata: { name, resourceVersion: '1' } },
      }));
      const bytes = Buffer.from(events.map((event) => `${JSON.stringify(event)}\n`).join(''));
      const offsets = [0, ...cuts.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b)];
      expect(decode(offsets.map((start, index) => bytes.subarray(start, offsets[index + 1])))).toEqual({
        events,
        isInsideEvent: false,
      });
    },
  );
  fc.assert(property, { seed: 1 });
});

test('an error event is thrown as the error that it carries', () => {
  expect(() => decode(['{"type":"ERROR","object":{"code":410,"message":"too old"}}\n'])).toThrow(
    expect.objectContaining({ code: 410, message: 'too old' }),
  );
});

test('half an event is noticed', () => {
  expect(decode(['{"type":"ADD'])).toEqual({ events: [], isInsideEvent: true });
});

test.each([
  ['<html>\n', 'not JSON'],
  ['null\n', 'not an event'],
  ['{"type":"ADDED","object":{}}\n', 'not an event'],
  ['x'.repeat(101), 'larger than 100 bytes'],
])('%j ends the watch, so that nothing is skipped unseen', (text, message) => {
  expect(() => decode([text], 100)).toThrow(message);
});

test('after any bad line, the events before it have been delivered, and none after it', () => {
  const event = { type: 'ADDED', object: { metadata: { resourceVersion: '1' } } };
  const line = `${JSON.stringify(event)}\n`;
  const rubbish = fc.oneof(
    fc.string({ unit: 'binary' }).filter((text) => text.trim() !== ''),
    fc.json(),
    fc
      .record({ type: fc.constantFrom('ADDED', 'ERROR', 'OTHER'), object: fc.jsonValue() })
      .map((value) => JSON.stringify(value)),
    fc.integer({ min: 1, max: line.length - 2 }).map((end) => line.slice(0, end)),
  );
  const property = fc.property(fc.nat(3), rubbish, (count, bad) => {
    const seen = [];
    expect(() => decode([`${line.repeat(count)}${bad}\n${line}`], undefined, seen)).toThrow(KubeError);
    expect(seen).toEqual(Array(count).fill(event));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
