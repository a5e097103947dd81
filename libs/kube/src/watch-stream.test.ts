import { Readable } from 'node:stream';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { isExpired, KubeError } from './errors.ts';
import { decodeWatch } from './watch-stream.ts';

async function decode(chunks, maxEventBytes?) {
  const events = [];
  for await (const event of decodeWatch(
    Readable.from(chunks.map((chunk) => Buffer.from(chunk))),
    maxEventBytes,
  )) {
    events.push(event);
  }
  return events;
}

test('events survive being cut into chunks anywhere, even inside a character', async () => {
  const property = fc.asyncProperty(
    fc.array(fc.string({ unit: 'grapheme' })),
    fc.array(fc.nat()),
    async (names, cuts) => {
      const events = names.map((name) => ({
        type: 'ADDED',
        object: { metadata: { name, resourceVersion: '1' } },
      }));
      const bytes = Buffer.from(events.map((event) => `${JSON.stringify(event)}\n`).join(''));
      const offsets = [0, ...cuts.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b)];
      expect(await decode(offsets.map((start, index) => bytes.subarray(start, offsets[index + 1])))).toEqual(
        events,
      );
    },
  );
  await fc.assert(property, { seed: 1 });
});

test('an error event is thrown as the error that it carries', async () => {
  const error = await decode(['{"type":"ERROR","object":{"code":410,"message":"too old"}}\n']).catch(
    (thrown) => thrown,
  );
  expect(isExpired(error)).toBe(true);
  expect(error.message).toBe('too old');
});

test.each([
  ['<html>\n', 'not JSON'],
  ['null\n', 'not an event'],
  ['{"type":"ADDED","object":{}}\n', 'not an event'],
  ['{"type":"ADD', 'in the middle of an event'],
  ['x'.repeat(101), 'larger than 100 bytes'],
])('%j ends the watch, so that nothing is skipped unseen', async (text, message) => {
  await expect(decode([text], 100)).rejects.toThrow(message);
});

test('after any bad line, the events before it have been delivered, and none after it', async () => {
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
  const property = fc.asyncProperty(fc.nat(3), rubbish, async (count, bad) => {
    const seen = [];
    const read = async () => {
      const bytes = Buffer.from(`${line.repeat(count)}${bad}\n${line}`);
      for await (const each of decodeWatch(Readable.from([bytes]))) seen.push(each);
    };
    await expect(read()).rejects.toBeInstanceOf(KubeError);
    expect(seen).toEqual(Array(count).fill(event));
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});
