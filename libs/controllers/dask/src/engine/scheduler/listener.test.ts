import type { Pod } from '@tutti/kube';
import type { Scheduler } from '../model.ts';
import { listenerOf } from './listener.ts';

test.each<[string, object, object | undefined, number, string]>([
  ['nothing', {}, undefined, 8786, 'tcp'],
  ['its argument, ahead of the spec', { args: ['--port', '1'] }, { targetPort: 2 }, 1, 'tcp'],
  ['a shell script', { command: ['sh', '-c', 'dask scheduler --port="1"; true'] }, undefined, 1, 'tcp'],
  ['the usual port name', { ports: [{ name: 'tcp-comm', containerPort: 1 }] }, { port: 2 }, 1, 'tcp'],
  [
    "the Service's target, by name",
    { ports: [{ name: 'x', containerPort: 1 }] },
    { targetPort: 'x' },
    1,
    'tcp',
  ],
  ['or by number', { args: ['--port=$(PORT)'] }, { port: 2, targetPort: 1 }, 1, 'tcp'],
  ["the Service's port", { args: ['--port=99999'] }, { port: 1, targetPort: 0 }, 1, 'tcp'],
  ['a certificate', { args: ['--tls-cert=/a'] }, undefined, 8786, 'tls'],
  [
    'the first of two listeners',
    { args: ['--protocol=ws,tls', '--port=1,2', '--tls-cert=/a'] },
    undefined,
    1,
    'ws',
  ],
])('where and how to call follows from %s', (_, container, served, port, protocol) => {
  const service = { ports: served && [{ name: 'tcp-comm', ...served }] };
  const scheduler = { container: 'dask', portNames: { comm: 'tcp-comm' }, service } as Scheduler;
  const pod = { spec: { containers: [{ name: 'sidecar' }, { name: 'dask', ...container }] } } as Pod;
  expect(listenerOf(scheduler, pod)).toEqual({ port, protocol });
});
