import { Readable } from 'node:stream';
import { encode } from '@msgpack/msgpack';
import fc from 'fast-check';
import { framed, FramingError, MAX_BYTES, messagesOf } from './framing.ts';

const OPTIONS = { seed: 7, numRuns: 200 };

async function read(chunks: Uint8Array[]): Promise<unknown[]> {
  const messages: unknown[] = [];
  for await (const message of messagesOf(Readable.from(chunks.map((each) => Buffer.from(each)))))
    messages.push(message);
  return messages;
}

const numbers = (...values: number[]) => Buffer.from(new BigUint64Array(values.map(BigInt)).buffer);

/** As Dask sends it: the first number counts only the frames before `split`. */
function message(frames: Uint8Array[], split = frames.length): Buffer {
  const sizes = frames.map(({ length }) => length);
  const counted = sizes.slice(0, split).reduce((sum, size) => sum + size, 8 + 8 * frames.length);
  return Buffer.concat([numbers(counted, frames.length, ...sizes), ...frames]);
}

function cut(bytes: Buffer, places: number[]): Buffer[] {
  const ends = [...places.map((place) => place % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
  return ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end));
}

const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.constant(null),
    fc.boolean(),
    fc.maxSafeInteger(),
    fc.integer({ min: -40_000, max: 70_000 }),
    fc.double({ min: 0.25, noNaN: true }),
    fc.string({ unit: 'grapheme-ascii', maxLength: 300, size: 'max' }),
    fc.array(tie('value'), { maxLength: 18, size: 'small' }),
    fc.dictionary(fc.stringMatching(/^[a-zé]{1,8}$/), tie('value'), { maxKeys: 4, noNullPrototype: true }),
  ),
}));
const places = fc.array(fc.nat());

test('a request is its length, the count 1, the length of its frame, and the frame', () => {
  expect(framed({ op: 'a' })).toEqual(Buffer.concat([numbers(22, 1, 6), Buffer.from('81a26f70a161', 'hex')]));
});

test('messages are read back however the bytes arrive, and further frames are skipped', () => {
  const sent = fc.array(
    fc.record({ value, more: fc.array(fc.uint8Array(), { maxLength: 3 }), split: fc.nat(4) }),
    { maxLength: 4 },
  );
  const property = fc.asyncProperty(sent, places, async (messages, places) => {
    const bytes = messages.map(({ value, more, split }) =>
      more.length > 0 ? message([encode(value), ...more], split) : framed(value),
    );
    expect(await read(cut(Buffer.concat(bytes), places))).toEqual(messages.map(({ value }) => value));
  });
  return fc.assert(property, OPTIONS);
});

test('a message that is cut short is never read', () => {
  const property = fc.asyncProperty(value, fc.nat(), async (value, place) => {
    const bytes = framed(value);
    expect(await read([bytes.subarray(0, place % bytes.length)])).toEqual([]);
  });
  return fc.assert(property, OPTIONS);
});

test('any bytes are read or refused, and give no other error', () => {
  const bytes = fc.uint8Array({ maxLength: 100, size: 'max' });
  const damaged = fc.tuple(value, fc.nat(), fc.nat(255)).map(([value, place, byte]) => {
    const bytes = framed(value);
    bytes[place % bytes.length] = byte;
    return bytes;
  });
  const property = fc.asyncProperty(
    fc.oneof(
      bytes,
      bytes.map((frame) => message([frame])),
      damaged,
    ),
    async (bytes) => {
      const outcome = await read([bytes]).catch((error: unknown) => error);
      expect(Array.isArray(outcome) || outcome instanceof FramingError).toBe(true);
    },
  );
  return fc.assert(property, OPTIONS);
});

test('a map whose keys are arrays does not hide what stands beside it', async () => {
  // {"a": {["x", 1]: 2}, "b": 3}
  expect(await read([message([Buffer.from('82a1618192a1780102a16203', 'hex')])])).toMatchObject([{ b: 3 }]);
});

test('bytes inside a value are not counted as headers', async () => {
  const filler = new Uint8Array(70_000).fill(0xdd);
  const values = [
    filler,
    filler.slice(0, 300),
    filler.slice(0, 9),
    '\u0740'.repeat(9),
    '\u0740'.repeat(200),
    0xdddddddd,
    new Date(0xdddddddd * 1000),
  ];
  expect(await read([framed(values)])).toMatchObject([{ length: values.length }]);
});

test.each([
  ['an HTTP answer', Buffer.from('HTTP/1.1 400 Bad Request\r\n\r\n'), 'not Dask'],
  ['no frame', numbers(8, 0), 'not Dask'],
  ['a length past the limit, before its bytes come', numbers(16, 1, MAX_BYTES), '16 MiB'],
  ['a later frame past the limit', numbers(25, 2, 1, 2 ** 60), '16 MiB'],
  [
    'headers that promise more than fits in memory',
    message([Buffer.from('dd000f4240'.repeat(3), 'hex')]),
    'too many',
  ],
  ['a mass of empty maps', message([encode(Array(250_000).fill({}))]), 'too many'],
  ['endless nesting', message([Buffer.alloc(250_000, 0x91)]), 'too many'],
])('%s is refused', async (_, bytes, cause) => {
  await expect(read([bytes])).rejects.toThrow(cause);
});
