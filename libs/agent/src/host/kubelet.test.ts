import { expect, test } from '@jest/globals';
import { kubeletSettings } from './kubelet.ts';

test.each([
  ['kind: KubeletConfiguration', 'http://127.0.0.1:10248/healthz'],
  ['{healthzBindAddress: 0.0.0.0, healthzPort: 1}', 'http://127.0.0.1:1/healthz'],
  ['healthzBindAddress: "::"', 'http://[::1]:10248/healthz'],
  ['healthzPort: 0', undefined],
])('%s gives the health endpoint %s', (config, url) => {
  expect(kubeletSettings(config).health?.href).toBe(url);
});

test('a bad value is named', () => {
  expect(() => kubeletSettings('healthzPort: soon')).toThrow('config.yaml cannot be read: healthzPort: ');
});
