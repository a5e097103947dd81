import type { Pod } from '@tutti/kube';
import { matchWorkers } from './joined-workers.ts';

const pod = (name: string, ips: string[], phase = 'Running'): Pod =>
  ({ metadata: { name }, status: { phase, podIP: ips[0], podIPs: ips.map((ip) => ({ ip })) } }) as Pod;

const pods = [
  pod('ended', ['10.0.0.1'], 'Succeeded'),
  pod('a', ['10.0.0.1', 'fd00::1']),
  pod('b', ['10.0.0.12']),
  pod('left', ['10.0.0.9']),
  pod('right', ['10.0.0.9']),
  pod('starting', []),
];

test.each([
  ['its IP', '7', 'tcp://10.0.0.1:9000', 'a'],
  ['its IP before its name', 'a', 'tls://10.0.0.12:9000', 'b'],
  ['any spelling of its second IP', 'x', 'tcp://[fd00:0:0::1]:9000', 'a'],
  ['its name while it has no IP', 'starting', 'tcp://10.0.0.7:9000', 'starting'],
  ['its name with a process number', 'b-3', 'tcp://proxy:9000', 'b'],
  ['its name when an IP is shared', 'right', 'tcp://10.0.0.9:9000', 'right'],
  ['its host name', 'x', 'tcp://b.workers.test.svc:9000', 'b'],
  ['nothing when only a shared IP fits', 'x', 'tcp://10.0.0.9:9000', undefined],
  ['nothing for rubbish', '', '::[', undefined],
])('a worker is traced to a pod by %s', (_, name, address, expected) => {
  expect(matchWorkers([{ name, address }], pods)).toEqual({
    addresses: new Map(expected ? [[expected, [address]]] : []),
    unmatched: expected ? 0 : 1,
  });
});
