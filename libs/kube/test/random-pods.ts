import fc from 'fast-check';
import { type Field, type Message, messageNamed } from '../src/protobuf/messages.ts';

const text = fc.oneof(
  fc.constantFrom('', '__proto__', '\uFEFFmarked', 'x'.repeat(200), '<"\\\n>'),
  fc.string({ unit: 'grapheme' }),
);
const int32 = fc.oneof(fc.constant(0), fc.integer({ min: 1 - 2 ** 31 }));

const VALUES: Record<string, fc.Arbitrary<unknown>> = {
  string: text,
  bool: fc.boolean(),
  int32,
  int64: fc.oneof(int32, fc.maxSafeInteger()),
  Quantity: fc.constantFrom('0', '100m', '1.5Gi', '1000m', '1e3', 2, 0.25),
  IntOrString: fc.oneof(int32, text),
  Time: fc.constantFrom('1970-01-01T00:00:00Z', '1969-07-20T20:17:40Z', '2041-02-03T04:05:06Z'),
  FieldsV1: fc.constant({ 'f:spec': { '.': {}, 'k:{"name":"é"}': {} } }),
};

/** Pods that fill about two in three of all fields, with values that no validation would accept. */
export function randomPods(leftOut: (field: Field) => boolean): fc.Arbitrary<Record<string, object>> {
  const ofField = (field: Field): fc.Arbitrary<unknown> => {
    const value = field.message ? ofMessage(field.message) : VALUES[field.type];
    // Kubernetes stores pods as protobuf, so a real one has null where it was given an empty list that is required.
    if (field.shape === 'list') return fc.array(value, { minLength: field.isNullable ? 1 : 0, maxLength: 2 });
    return field.shape === 'map' ? fc.dictionary(text, value, { maxKeys: 3, noNullPrototype: true }) : value;
  };
  const ofMessage = ({ fields }: Message): fc.Arbitrary<Record<string, object>> =>
    fc.record(
      Object.fromEntries(
        fields
          .filter((field) => !leftOut(field))
          .map((field) => [field.name, fc.option(ofField(field), { nil: undefined, freq: 3 })]),
      ),
    ) as fc.Arbitrary<Record<string, object>>;
  return ofMessage(messageNamed('Pod'));
}
