import { decode, encode } from '@msgpack/msgpack';

/** Dask writes its numbers in the machine's byte order, which is little-endian on amd64 and arm64. */
const NUMBER_BYTES = 8;
export const MAX_BYTES = 16 * 1024 * 1024;
const MAX_FRAMES = 100_000;

/** 16 MiB can declare far more than fits into the manager's memory. A worker takes about 150 values, in 12 containers. */
const MAX_VALUES = 2_000_000;
const MAX_CONTAINERS = 200_000;

/** The bytes are not what Dask would send. The message repeats none of them. */
export class FramingError extends Error {}

/** A message of one frame: the length of the rest, the count of frames, the frame's length, and msgpack. */
export function framed(message: unknown): Buffer {
  const frame = encode(message);
  const header = Buffer.alloc(3 * NUMBER_BYTES);
  [2 * NUMBER_BYTES + frame.length, 1, frame.length].forEach((number, index) =>
    header.writeBigUInt64LE(BigInt(number), index * NUMBER_BYTES),
  );
  return Buffer.concat([header, frame]);
}

/** The first frame of each message. The others hold pickles, which are skipped and never loaded. */
export async function* messagesOf(chunks: AsyncIterable<Buffer>): AsyncGenerator<unknown, void> {
  let pending: Buffer[] = [];
  let [received, needed] = [0, 0];
  for await (const chunk of chunks) {
    pending.push(chunk);
    received += chunk.length;
    while (received >= needed) {
      const bytes = Buffer.concat(pending);
      pending = [bytes];
      const { length, first } = layoutOf(bytes);
      needed = length;
      if (!first || received < needed) break;
      pending = [bytes.subarray(length)];
      [received, needed] = [received - length, 0];
      yield decoded(first);
    }
  }
}

/** The length of the message that starts here, or without `first`, how many bytes it takes to know more. */
function layoutOf(bytes: Buffer): { length: number; first?: Buffer } {
  const numberAt = (index: number): number => Number(bytes.readBigUInt64LE(index * NUMBER_BYTES));
  if (bytes.length < 2 * NUMBER_BYTES) return { length: 2 * NUMBER_BYTES };
  const count = numberAt(1);
  const header = (2 + count) * NUMBER_BYTES;
  if (count < 1 || count > MAX_FRAMES || numberAt(0) < header - NUMBER_BYTES)
    throw new FramingError("something that is not Dask's protocol");
  if (bytes.length < header) return { length: header };
  // The first number leaves out large frames, so the lengths are added up.
  let length = header;
  for (let index = 0; index < count; index++) length += numberAt(2 + index);
  if (length > MAX_BYTES) throw new FramingError(`more than ${MAX_BYTES / 1024 / 1024} MiB`);
  return { length, first: bytes.subarray(header, header + numberAt(2)) };
}

function decoded(frame: Buffer): unknown {
  try {
    checkSize(frame);
    // Some maps have task keys as their keys, which are arrays. Tutti reads none of those.
    return decode(frame, { mapKeyConverter: (key) => (typeof key === 'string' ? key : '') });
  } catch (error) {
    throw error instanceof FramingError ? error : new FramingError('something that is not msgpack');
  }
}

/** For msgpack's types from 0xc4 to 0xdf: the bytes that hold a count, and the bytes that follow whatever it is. */
const COUNT_BYTES = [1, 2, 4, 1, 2, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4];
const FIXED_BYTES = [0, 0, 0, 1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17];

/** The decoder limits each container and not their sum, and allocates what a header declares. */
function checkSize(frame: Buffer): void {
  let [at, values, containers] = [0, 0, 0];
  while (at < frame.length) {
    const type = frame.readUInt8(at++);
    const width = COUNT_BYTES[type - 0xc4] ?? 0;
    const count = width > 0 ? frame.readUIntBE(at, width) : type & (type >= 0xa0 ? 0x1f : 0x0f);
    at += width + (FIXED_BYTES[type - 0xc4] ?? 0);
    const isMap = type >> 4 === 0x8 || type === 0xde || type === 0xdf;
    const isArray = type >> 4 === 0x9 || type === 0xdc || type === 0xdd;
    if (isMap || isArray) values += isMap ? 2 * count : count;
    else if (width > 0 || type >> 5 === 0b101) at += count;
    // Binary and extension values become objects too.
    const isObject = isMap || isArray || (type >= 0xc4 && type <= 0xc9) || (type >= 0xd4 && type <= 0xd8);
    if (isObject) containers++;
    if (values > MAX_VALUES || containers > MAX_CONTAINERS) throw new FramingError('too many values');
  }
}
