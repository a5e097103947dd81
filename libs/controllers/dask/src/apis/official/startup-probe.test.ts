import { withStartupProbe } from './startup-probe.ts';

const named = { ports: [{ name: 'comm', containerPort: 1 }] };

test.each<[string, object, object, unknown]>([
  ["the Service's port", {}, { targetPort: 0 }, 8786],
  ['its target', {}, { targetPort: 1 }, 1],
  ['its target by name', named, { targetPort: 'comm' }, 'comm'],
  ['nothing if that is in another container', {}, { targetPort: 'comm' }, undefined],
  ['nothing without such a port', {}, { name: 'other' }, undefined],
  ["nothing beside the user's probe", { readinessProbe: {} }, {}, undefined],
])('a scheduler is probed at %s', (_, container, served, port) => {
  const spec = {
    containers: [
      { name: 'dask', ...container },
      { name: 'sidecar', ...named },
    ],
  };
  const { containers } = withStartupProbe(spec, 'dask', [{ name: 'tcp-comm', port: 8786, ...served }]);
  expect(containers.map(({ startupProbe }) => startupProbe?.tcpSocket?.port)).toEqual([port, undefined]);
});
