import { expect, test } from '@jest/globals';
import { binaryUrl, redirectTarget } from './download.ts';

test.each([
  ['https://a.test/x', 'https://b.test/y', 'https://b.test/y'],
  ['https://a.test/x/y', '../z', 'https://a.test/z'],
  ['http://a.test/x', 'https://b.test/', 'https://b.test/'],
  ['http://a.test/x', '//b.test/', 'http://b.test/'],
])('%s may redirect to %s', (from, location, to) => {
  expect(redirectTarget(new URL(from), location).href).toBe(to);
});

test.each([
  ['https://a.test/', 'http://a.test/', 'from https to http'],
  ['http://a.test/', 'ftp://a.test/', 'from http to ftp'],
  ['https://a.test/', undefined, 'no valid address'],
  ['https://a.test/', 'https://', 'no valid address'],
])('%s may not redirect to %s', (from, location, message) => {
  expect(() => redirectTarget(new URL(from), location)).toThrow(message);
});

test("a binary's address has Go's name for the architecture", () => {
  expect(binaryUrl('https://a.test/k8s', 'v1.34.3+b.1', 'kubelet', 'x64').href).toBe(
    'https://a.test/k8s/v1.34.3%2Bb.1/bin/linux/amd64/kubelet',
  );
  expect(() => binaryUrl('https://a.test', 'v1.34.3', 'kubelet', 'mips')).toThrow('no binaries for mips');
});
