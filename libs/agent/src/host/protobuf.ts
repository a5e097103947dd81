/** A field's number and value. A list is a nested message. */
export type Field = [number, number | string | Field[]];

const VARINT = 0;
const BYTES = 2;
const FIXED_SIZES: Partial<Record<number, number>> = { 1: 8, 5: 4 };

export function encodeFields(fields: readonly Field[]): Buffer {
  return Buffer.concat(
    fields.flatMap(([number, value]) => {
      if (typeof value === 'number') return [varint(number * 8 + VARINT), varint(value)];
      const bytes = typeof value === 'string' ? Buffer.from(value) : encodeFields(value);
      return [varint(number * 8 + BYTES), varint(bytes.length), bytes];
    }),
  );
}

/** The values of a field that holds strings or messages. */
export function valuesOf(message: Buffer, wanted: number): Buffer[] {
  const values: Buffer[] = [];
  let offset = 0;
  const take = (size: number): Buffer => {
    if (offset + size > message.length) throw new Error('the answer ends in the middle of a field');
    return message.subarray(offset, (offset += size));
  };
  const readVarint = (): number => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = take(1).readUInt8();
      value += (byte % 128) * scale;
      if (byte < 128) return value;
    }
  };
  while (offset < message.length) {
    const tag = readVarint();
    const type = tag % 8;
    if (type === VARINT) {
      readVarint();
      continue;
    }
    const size = type === BYTES ? readVarint() : FIXED_SIZES[type];
    if (size === undefined) throw new Error(`the answer has a field of the unknown type ${type}`);
    const value = take(size);
    if (tag === wanted * 8 + BYTES) values.push(value);
  }
  return values;
}

function varint(value: number): Buffer {
  const bytes: number[] = [];
  let rest = value;
  for (; rest >= 128; rest = Math.floor(rest / 128)) bytes.push((rest % 128) + 128);
  return Buffer.from([...bytes, rest]);
}
