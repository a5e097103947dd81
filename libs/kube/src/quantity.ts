/**
 * The grammar of a quantity, also used as the `pattern` in CRDs. Digits match in one way only, or refusing a
 * long run of them would take minutes.
 */
export const QUANTITY_PATTERN = /^([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE]))?$/;

const DECIMAL_EXPONENTS: Record<string, number> = {
  n: -9,
  u: -6,
  m: -3,
  k: 3,
  M: 6,
  G: 9,
  T: 12,
  P: 15,
  E: 18,
};
const BINARY_SUFFIXES = ['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];

/** The nearest number to a quantity such as `500m` or `1.5Gi`; undefined if the text is not one. */
export function parseQuantity(quantity: string | number): number | undefined {
  const [, digits, exponent, suffix = ''] = QUANTITY_PATTERN.exec(String(quantity)) ?? [];
  if (digits === undefined) return undefined;
  const power = BINARY_SUFFIXES.indexOf(suffix) + 1;
  // Shifting the exponent in the text rounds once, so equal quantities give equal numbers.
  return Number(`${digits}e${exponent ?? DECIMAL_EXPONENTS[suffix] ?? 0}`) * 1024 ** power;
}
