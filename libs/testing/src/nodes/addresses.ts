import { randomInt } from 'node:crypto';

/** Distinct loopback addresses, from a random 127.N.M block onwards so that parallel clusters keep apart. */
export function* podAddresses(): Generator<string, never> {
  for (let block = randomInt(2 * 256, 200 * 256); ; block++) {
    for (let host = 1; host < 255; host++) yield `127.${block >> 8}.${block & 255}.${host}`;
  }
}
