/** As much of D-Bus's wire format as systemd's jobs need: bodies of strings, object paths and 32-bit numbers. */

export const MESSAGE_TYPES = { call: 1, reply: 2, error: 3, signal: 4 } as const;

export type Value = string | number;

export interface BusMessage {
  type: number;
  serial: number;
  path?: string;
  interface?: string;
  member?: string;
  errorName?: string;
  replySerial?: number;
  destination?: string;
  sender?: string;
  signature?: string;
  /** Of a message that is read: the values before the first of another type. */
  body: Value[];
}

/** In the order of their codes, from 1. */
const HEADER_FIELDS = [
  ['path', 'o'],
  ['interface', 's'],
  ['member', 's'],
  ['errorName', 's'],
  ['replySerial', 'u'],
  ['destination', 's'],
  ['sender', 's'],
  ['signature', 'g'],
] as const;

const LITTLE_ENDIAN = 'l'.charCodeAt(0);
const FIXED_HEADER_BYTES = 16;
const MAX_MESSAGE_BYTES = 2 ** 20;

const aligned = (offset: number, size: number): number => Math.ceil(offset / size) * size;

class Writer {
  readonly bytes: number[] = [];

  align(size: number): void {
    while (this.bytes.length % size !== 0) this.bytes.push(0);
  }

  write(type: string, value: Value): void {
    if (type === 'u') {
      this.align(4);
      this.bytes.push(...[0, 8, 16, 24].map((shift) => (Number(value) >>> shift) & 0xff));
      return;
    }
    const text = Buffer.from(String(value));
    if (type === 'g') this.bytes.push(text.length);
    else this.write('u', text.length);
    this.bytes.push(...text, 0);
  }
}

class Reader {
  offset = 0;

  constructor(private readonly bytes: Buffer) {}

  byte(): number {
    return this.bytes.readUInt8(this.offset++);
  }

  number(): number {
    const at = aligned(this.offset, 4);
    this.offset = at + 4;
    return this.bytes[0] === LITTLE_ENDIAN ? this.bytes.readUInt32LE(at) : this.bytes.readUInt32BE(at);
  }

  read(type: string): Value {
    if (type === 'u') return this.number();
    const length = type === 'g' ? this.byte() : this.number();
    const start = this.offset;
    this.offset += length + 1;
    return this.bytes.toString('utf8', start, start + length);
  }
}

export function encodeMessage(message: BusMessage): Buffer {
  const body = new Writer();
  message.body.forEach((value, index) => body.write(message.signature?.[index] ?? 's', value));
  const fields = new Writer();
  HEADER_FIELDS.forEach(([name, type], index) => {
    const value = message[name];
    if (!value) return;
    fields.align(8);
    fields.bytes.push(index + 1);
    fields.write('g', type);
    fields.write(type, value);
  });
  const header = new Writer();
  header.bytes.push(LITTLE_ENDIAN, message.type, 0, 1);
  for (const number of [body.bytes.length, message.serial, fields.bytes.length]) header.write('u', number);
  fields.align(8);
  return Buffer.from([...header.bytes, ...fields.bytes, ...body.bytes]);
}

/** The first message and its size, once all of it has come. */
export function decodeMessage(bytes: Buffer): { message: BusMessage; size: number } | undefined {
  if (bytes.length < FIXED_HEADER_BYTES) return undefined;
  const reader = new Reader(bytes);
  reader.offset = 4;
  const [bodySize, serial, fieldsSize] = [reader.number(), reader.number(), reader.number()];
  const bodyStart = aligned(FIXED_HEADER_BYTES + fieldsSize, 8);
  const size = bodyStart + bodySize;
  if (size > MAX_MESSAGE_BYTES) throw new Error(`a message is larger than ${MAX_MESSAGE_BYTES} bytes`);
  if (bytes.length < size) return undefined;

  const message: BusMessage = { type: bytes.readUInt8(1), serial, body: [] };
  for (; reader.offset < bodyStart; reader.offset = aligned(reader.offset, 8)) {
    const name = HEADER_FIELDS[reader.byte() - 1]?.[0];
    const value = reader.read(String(reader.read('g')));
    if (name) Object.assign(message, { [name]: value });
  }
  for (const type of /^[sogu]*/.exec(message.signature ?? '')?.[0] ?? '')
    message.body.push(reader.read(type));
  return { message, size };
}
