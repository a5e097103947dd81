import { isIPv4 } from 'node:net';
import { expect, test } from '@jest/globals';
import { podAddresses } from './addresses.ts';

test('addresses stay distinct and on loopback beyond the first block', () => {
  const source = podAddresses();
  const addresses = Array.from({ length: 10_000 }, () => source.next().value);
  expect(new Set(addresses).size).toBe(addresses.length);
  expect(addresses.filter((ip) => !isIPv4(ip) || !/^127\.(?!0\.)/.test(ip))).toEqual([]);
});
