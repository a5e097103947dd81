import { PassThrough, Readable } from 'node:stream';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ConnectionError } from './errors.ts';
import { decodeList } from './list-stream.ts';

function chunksOf(text, sizes = [Infinity]) {
  const bytes = Buffer.from(text);
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
    chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
  return chunks;
}

async function decode(chunks, maxItemBytes?) {
  const items = [];
  const metadata = await decodeList(Readable.from(chunks), (item) => items.push(item), maxItemBytes);
  return { metadata, items };
}

const text = fc.string({
  unit: fc.constantFrom(...'"\\[]{},: \naé€😀\u0001', '"items":[', 'x'.repeat(31), '\\'.repeat(3)),
});
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(text, fc.integer(), fc.constant(null)),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.dictionary(fc.oneof(text, fc.constant('items')), tie('value'), { maxKeys: 3 }),
  ),
}));
const fields = fc.record({
  metadata: fc.record({ resourceVersion: text, continue: text }),
  items: fc.array(fc.record({ metadata: fc.record({ name: text }), spec: value }), { maxLength: 4 }),
  other: value,
});
const order = fc.shuffledSubarray(['metadata', 'items', 'other'], { minLength: 3 });
const lists = fc
  .tuple(fields, order, fc.constantFrom(0, 2))
  .map(([list, keys, indent]) =>
    JSON.stringify(Object.fromEntries(keys.map((key) => [key, list[key]])), null, indent),
  );
const sizes = fc.array(fc.integer({ min: 1, max: 120 }), { minLength: 1, maxLength: 4 });

test('gives what JSON.parse gives, whatever the order of the fields and wherever the chunks end', async () => {
  const property = fc.asyncProperty(lists, sizes, async (list, cuts) => {
    const { metadata, items } = JSON.parse(list);
    expect(await decode(chunksOf(list, cuts))).toEqual({ metadata, items });
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('a list that is cut off anywhere is never taken for a short one', async () => {
  const list = '{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"]}"}},{"metadata":{}}]}';
  expect((await decode(chunksOf(list))).items).toHaveLength(2);
  for (let length = 0; length < list.length; length++)
    await expect(decode(chunksOf(list.slice(0, length)))).rejects.toThrow(ConnectionError);
});

test.each([
  '<html>[log in]</html>',
  '{"kind":"Status","metadata":{}}',
  '{"items":[]}',
  '{"metadata":{},"items":[null]}',
  '{"metadata":{},"items":[{"metadata":{}},]}',
  '{"metadata":{},"items":[{"metadata":{}}{"metadata":{}}]}',
  '{"metadata":{},"items":[{"metadata":{}}}}',
  '{"metadata":{},"items":[]}{}',
])('%s is no list', async (answer) => {
  await expect(decode(chunksOf(answer))).rejects.toThrow('not a list');
});

test('`items` may be null', async () => {
  expect(await decode(chunksOf('{"metadata":{},"items":null}'))).toEqual({ metadata: {}, items: [] });
});

test('an item is handed over before the rest has come', async () => {
  const seen = [];
  const body = new PassThrough();
  body.write('{"items":[{"metadata":{"name":"a"}},');
  await decodeList(body, ({ metadata }) => {
    if (seen.push(metadata.name) === 1) body.end('{"metadata":{"name":"b"}}],"metadata":{}}');
  });
  expect(seen).toEqual(['a', 'b']);
});

test('the size limit is for each item, not for the list', async () => {
  const listOf = (...names) =>
    chunksOf(JSON.stringify({ metadata: {}, items: names.map((name) => ({ metadata: { name } })) }), [7]);
  expect((await decode(listOf(...Array(50).fill('short')), 100)).items).toHaveLength(50);
  await expect(decode(listOf('x'.repeat(100)), 100)).rejects.toThrow('larger than 100 bytes');
});
