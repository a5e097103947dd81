import { PbfReader } from 'pbf';
import { ConnectionError } from '../errors.ts';
import { ENVELOPE_CONTENT, type Field, MAGIC, type Message } from './messages.ts';
import { textAt, timeAt } from './recent.ts';

/** The server has a field that the schema lacks. Protobuf does not carry its name, so only JSON can deliver it. */
export class UnknownFieldError extends Error {}

export function notProtobuf(): Error {
  return new ConnectionError('the answer is not valid protobuf: is it from an API server?');
}

/** Where a message lies in a buffer. */
export interface Span {
  start: number;
  end: number;
}

/** Turns Kubernetes' protobuf into the objects that parsing its JSON would give, with their keys in the same order. */
export class Decoder {
  private readonly reader: PbfReader;

  constructor(
    private readonly bytes: Buffer,
    private readonly unknownFields: 'throw' | 'skip' = 'throw',
  ) {
    this.reader = new PbfReader(bytes);
  }

  decode(message: Message, { start, end }: Span): Record<string, unknown> {
    this.reader.pos = start;
    return this.message(message, end);
  }

  text({ start, end }: Span): string {
    return textAt(this.bytes, start, end);
  }

  /** The first field with this number, which must have a length. */
  find(number: number, { start, end }: Span): Span {
    const { reader } = this;
    for (reader.pos = start; reader.pos < end;) {
      const tag = reader.readVarint();
      if (tag >>> 3 === number) {
        const valueEnd = this.endOfValue(end);
        return { start: reader.pos, end: valueEnd };
      }
      this.skip(tag, end);
    }
    throw notProtobuf();
  }

  /** The object inside an envelope. */
  unwrap({ start, end }: Span): Span {
    if (MAGIC.some((byte, index) => this.bytes[start + index] !== byte)) throw notProtobuf();
    return this.find(ENVELOPE_CONTENT, { start: start + MAGIC.length, end });
  }

  private message(message: Message, end: number): Record<string, unknown> {
    const { fields } = message;
    const values = new Array<unknown>(fields.length);
    this.gather(message, end, values);
    const object: Record<string, unknown> = {};
    for (let place = 0; place < fields.length; place++) {
      const field = fields[place] as Field;
      const value = values[place];
      // An array that has grown has room for 16 more items, and its copy for none.
      if (Array.isArray(value) && value.length > 1) object[field.name] = value.slice();
      else if (value !== undefined) object[field.name] = value;
      else if (field.isNullable) object[field.name] = null;
    }
    return object;
  }

  private gather({ byNumber }: Message, end: number, values: unknown[]): void {
    const { reader } = this;
    while (reader.pos < end) {
      const tag = reader.readVarint();
      const field = byNumber[tag >>> 3];
      if (field?.tag !== tag) {
        if (this.unknownFields === 'throw') throw new UnknownFieldError();
        this.skip(tag, end);
      } else if (field.isSkipped) {
        this.skip(tag, end);
      } else if (field.shape === 'single') {
        const value = this.value(field, end);
        if (value || field.keepsZero || field.type === 'IntOrString') values[field.place] = value;
      } else if (field.shape === 'list') {
        const item = this.value(field, end);
        const list = values[field.place] as unknown[] | undefined;
        if (list) list.push(item);
        else values[field.place] = [item];
      } else if (field.shape === 'map') {
        this.entry(field, this.endOfValue(end), (values[field.place] ??= {}) as Record<string, unknown>);
      } else {
        this.gather(field.message as Message, this.endOfValue(end), values);
      }
    }
    if (reader.pos !== end) throw notProtobuf();
  }

  private value(field: Field, limit: number): unknown {
    const { type, message } = field;
    if (message) return this.message(message, this.endOfValue(limit));
    if (type === 'string') return this.string(limit);
    if (type === 'bool') return this.reader.readBoolean();
    if (type === 'int32' || type === 'int64') return this.reader.readVarint(true);
    return this.special(type, this.endOfValue(limit));
  }

  /** The types whose JSON is not an object of their fields. */
  private special(type: string, end: number): unknown {
    const { reader } = this;
    const parts: (string | number | undefined)[] = [];
    while (reader.pos < end) {
      const tag = reader.readVarint();
      if (tag >>> 3 > 3) throw new UnknownFieldError();
      parts[tag >>> 3] = tag & 7 ? this.string(end) : reader.readVarint(true);
    }
    const first = parts[1];
    if (type === 'Quantity') return first ?? '0';
    if (type === 'IntOrString') return first ? (parts[3] ?? '') : (parts[2] ?? 0);
    if (first === undefined) return null;
    return type === 'Time' ? timeAt(Number(first)) : JSON.parse(String(first));
  }

  private entry(field: Field, end: number, map: Record<string, unknown>): void {
    const { reader } = this;
    // Kubernetes writes both the key and the value, in that order, even if they are empty.
    if (reader.readVarint() >>> 3 !== 1) throw notProtobuf();
    const key = this.string(end);
    if (reader.readVarint() >>> 3 !== 2) throw notProtobuf();
    const value = this.value(field, end);
    if (key !== '__proto__') map[key] = value;
    else Object.defineProperty(map, key, { value, enumerable: true, writable: true, configurable: true });
  }

  /** pbf's own would drop a leading byte order mark, and is slower. */
  private string(limit: number): string {
    const { reader } = this;
    const end = this.endOfValue(limit);
    const start = reader.pos;
    reader.pos = end;
    return start === end ? '' : textAt(this.bytes, start, end);
  }

  private skip(tag: number, limit: number): void {
    if ((tag & 7) === 2) this.reader.pos = this.endOfValue(limit);
    else this.reader.skip(tag);
  }

  private endOfValue(limit: number): number {
    const end = this.reader.readVarint() + this.reader.pos;
    if (!(end <= limit)) throw notProtobuf();
    return end;
  }
}

/** Reads a whole answer of which only known fields are of use, such as a Status. */
export function decodeAnswer(message: Message, bytes: Buffer): unknown {
  const decoder = new Decoder(bytes, 'skip');
  return decoder.decode(message, decoder.unwrap({ start: 0, end: bytes.length }));
}
