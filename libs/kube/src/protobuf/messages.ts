// The schema lists a message's fields in the order of its JSON, each as `number name type`. The name `...` stands for
// a message whose fields JSON inlines. The type may end in `*` (a pointer), `[]` (a list) or `{}` (a map), and then in
// `!` (JSON has the field even if it is empty) or `?` (JSON leaves it out even if it is an empty message).
import { SCHEMA } from './schema.ts';

export const PROTOBUF = 'application/vnd.kubernetes.protobuf';
/** `k8s\0`, which precedes the envelope of every object and list. */
export const MAGIC = Buffer.from([0x6b, 0x38, 0x73, 0]);
/** The number of the envelope's field that holds the object. */
export const ENVELOPE_CONTENT = 2;
export const VARINT = 0;
export const LENGTH_DELIMITED = 2;

/** Names parts of an object, down to any depth. For a list, it applies to each item. */
export type FieldMask<T> = T extends readonly (infer Item)[]
  ? FieldMask<Item>
  : { readonly [Name in keyof T]?: true | FieldMask<NonNullable<T[Name]>> };

interface Mask {
  readonly [name: string]: true | Mask | undefined;
}

export interface Field {
  name: string;
  number: number;
  /** The number and the wire type, as they precede a value. */
  tag: number;
  /** Its place among the keys of the JSON object. */
  place: number;
  type: string;
  shape: 'single' | 'list' | 'map' | 'inline';
  message: Message | undefined;
  /** JSON has the field even if its value is zero, which protobuf always sends. */
  keepsZero: boolean;
  /** JSON has null where protobuf has nothing. */
  isNullable: boolean;
  /** A mask leaves it out. */
  isSkipped: boolean;
}

export interface Message {
  byNumber: (Field | undefined)[];
  /** In the order of the JSON object, with the fields of inlined messages. */
  fields: Field[];
  /** The inlined field that leads to each of `fields`, or else that field itself. */
  byName: Map<string, Field>;
}

const wholeMessages = new Map<string, Message>();

export function messageNamed(name: string): Message {
  const message = wholeMessages.get(name) ?? parse(name, undefined, []);
  wholeMessages.set(name, message);
  return message;
}

/** Like `messageNamed`, for decoding only some fields. */
export function maskedMessage(name: string, mask: object): Message {
  return parse(name, mask as Mask, []);
}

/** V8 compares a string by its address once it has been a key, and a part of a longer one character by character. */
function asKey(text: string): string {
  return Object.keys({ [text]: true })[0] ?? text;
}

function parse(messageName: string, mask: Mask | undefined, fields: Field[]): Message {
  const message: Message = { byNumber: [], fields, byName: new Map() };
  for (const [, digits, name = '', type = '', form, presence] of (SCHEMA[messageName] ?? '').matchAll(
    /(\d+) (\S+) (\w+)(\*|\[\]|\{\})?([!?])?/g,
  )) {
    const [number, place, part] = [Number(digits), fields.length, mask ? mask[name] : true];
    const shape = name === '...' ? 'inline' : form === '[]' ? 'list' : form === '{}' ? 'map' : 'single';
    const isVarint = /^(bool|int32|int64)$/.test(type) && shape !== 'map';
    const isSkipped = !part && shape !== 'inline';
    const field: Field = {
      name: asKey(name),
      number,
      tag: (number << 3) | (isVarint ? VARINT : LENGTH_DELIMITED),
      place,
      type: asKey(type),
      shape,
      message: undefined,
      keepsZero: form !== undefined || presence === '!' || (type === 'Time' && presence !== '?'),
      isNullable: form !== undefined && presence === '!' && !isSkipped,
      isSkipped,
    };
    message.byNumber[number] = field;
    if (shape === 'inline') {
      field.message = parse(type, mask, fields);
    } else {
      fields.push(field);
      if (part && type in SCHEMA) field.message = part === true ? messageNamed(type) : parse(type, part, []);
    }
    for (const { name: key } of fields.slice(place)) message.byName.set(key, field);
  }
  return message;
}
