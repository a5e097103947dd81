import { PbfWriter } from 'pbf';
import { QUANTITY_PATTERN } from '../quantity.ts';
import { ENVELOPE_CONTENT, type Field, MAGIC, type Message, messageNamed } from './messages.ts';

const INT32_LIMIT = 2 ** 31;
/** From here on, Node's encoder is faster than pbf's. */
const LONG_TEXT = 128;
const SCRATCH_BYTES = 32 * 1024;
let scratch: Uint8Array | undefined;

class NotEncodableError extends Error {}

/**
 * Returns undefined for a pod with an unknown field, a value of the wrong type, or a time. That pod must be sent as
 * JSON, so that the API server gets all of it and can say what is wrong.
 */
export function encodePod(pod: object): Buffer | undefined {
  const writer = new PbfWriter((scratch ??= new Uint8Array(SCRATCH_BYTES)));
  writer.writeFixed32(MAGIC.readInt32LE());
  nested(writer, 1, () => {
    writer.writeStringField(1, 'v1');
    writer.writeStringField(2, 'Pod');
  });
  try {
    const content = { ...pod, apiVersion: undefined, kind: undefined };
    nested(writer, ENVELOPE_CONTENT, () => writeFields(writer, messageNamed('Pod'), content));
  } catch (error) {
    if (error instanceof NotEncodableError) return undefined;
    throw error;
  }
  return Buffer.from(writer.finish());
}

function writeFields(writer: PbfWriter, message: Message, object: unknown): void {
  const values = asObject(object);
  for (const name in values) {
    const value = values[name];
    if (value !== undefined) writeField(writer, message, name, value);
  }
}

function writeField(writer: PbfWriter, message: Message, name: string, value: unknown): void {
  const field = message.byName.get(name) ?? refuse();
  const { shape, number } = field;
  if (value === null) return;
  if (shape === 'single') {
    writeValue(writer, field, number, value);
  } else if (shape === 'inline') {
    // Protobuf merges a message that comes in several parts.
    nested(writer, number, () => writeField(writer, field.message as Message, name, value));
  } else if (shape === 'list') {
    for (const item of Array.isArray(value) ? value : refuse()) writeValue(writer, field, number, item);
  } else {
    for (const [key, item] of Object.entries(asObject(value))) {
      if (item === undefined) continue;
      nested(writer, number, () => {
        writer.writeStringField(1, key);
        writeValue(writer, field, 2, item);
      });
    }
  }
}

function writeValue(writer: PbfWriter, { type, message }: Field, number: number, value: unknown): void {
  if (message) {
    nested(writer, number, () => writeFields(writer, message, value));
  } else if (type === 'string' && typeof value === 'string') {
    if (value.length < LONG_TEXT) writer.writeStringField(number, value);
    else writer.writeBytesField(number, Buffer.from(value));
  } else if (type === 'bool' && typeof value === 'boolean') {
    writer.writeBooleanField(number, value);
  } else if ((type === 'int32' && isInt32(value)) || (type === 'int64' && Number.isSafeInteger(value))) {
    writer.writeVarintField(number, value as number);
  } else if (type === 'Quantity' && (Number.isFinite(value) || isQuantity(value))) {
    nested(writer, number, () => writer.writeStringField(1, String(value)));
  } else if (type === 'IntOrString' && (typeof value === 'string' || isInt32(value))) {
    nested(writer, number, () => {
      writer.writeBooleanField(1, typeof value === 'string');
      if (typeof value === 'string') writer.writeStringField(3, value);
      else writer.writeVarintField(2, value);
    });
  } else {
    refuse();
  }
}

function nested(writer: PbfWriter, number: number, write: () => void): void {
  writer.writeMessage(number, write, undefined);
}

/** Only a plain object: any other, such as a Date, may have a JSON form of its own. */
function asObject(value: unknown): Record<string, unknown> {
  const isPlain =
    typeof value === 'object' && value !== null && !Array.isArray(value) && !('toJSON' in value);
  return isPlain ? (value as Record<string, unknown>) : refuse();
}

function isInt32(value: unknown): value is number {
  return Number.isInteger(value) && Math.abs(value as number) < INT32_LIMIT;
}

function isQuantity(value: unknown): boolean {
  return typeof value === 'string' && QUANTITY_PATTERN.test(value);
}

function refuse(): never {
  throw new NotEncodableError();
}
