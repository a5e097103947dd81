import { OutputTail, redact } from './output.ts';
import { MAX_OUTPUT_LENGTH } from './protocol.ts';

const KEY = 'S2V5MTIz'.repeat(10);

test.each([
  ['kubeadm join --token abcdef.0123456789abcdef', '0123456789abcdef'],
  ['using abcdef.0123456789abcdef to join', '0123456789abcdef'],
  [`--certificate-key ${'0f'.repeat(32)}`, '0f0f'],
  [`    client-key-data: ${KEY}`, 'S2V5'],
  [KEY, 'S2V5'],
  ['Authorization: Bearer hunter2hunter2', 'hunter2'],
  ['{"password":"hunter2"}', 'hunter2'],
  ['GET https://me:hunter2@mirror/v1', 'hunter2'],
  ['eyJhbGciOi.eyJzdWIi.c2ln', 'eyJzdWIi'],
])('%s loses its secret', (line, secret) => {
  expect(redact(line)).toContain('[redacted]');
  expect(redact(line)).not.toContain(secret);
});

test.each([
  'certificate for serving the Kubernetes API renewed',
  `image registry.k8s.io/etcd@sha256:${'0f'.repeat(32)}`,
  '[upgrade/staticpods] Moving new manifest to "/etc/kubernetes/manifests/etcd.yaml"',
])('%s stays', (line) => {
  expect(redact(line)).toBe(line);
});

test("kubeadm's colours leave no trace", () => {
  expect(redact('\u001b[0;37mOS\u001b[0m: Linux')).toBe('OS: Linux');
});

test('a key is dropped whole, however the lines arrive and wherever the tail is cut', () => {
  const output = new OutputTail();
  output.add('before\n-----BEGIN RSA PRIVATE KEY-----');
  for (let line = 0; line < 500; line++) output.add('short+piece');
  output.add('-----END RSA PRIVATE KEY-----\nafter');
  expect(output.text).toBe('before\n[redacted]\nafter');
});

test('only the end is kept, with no control characters and no half character', () => {
  const output = new OutputTail();
  output.add(`${'😀'.repeat(MAX_OUTPUT_LENGTH / 2)}\nlast\u0000\u001b!`);
  expect(output.text).toMatch(/^(😀)+\nlast!$/u);
  expect(output.text!.length).toBeLessThanOrEqual(MAX_OUTPUT_LENGTH);
});
