import type { Container } from '@tutti/kube';
import { groupOf, hooked, SCHEDULER, templateWith } from '../../../test/support/in-pod.ts';
import { GROUP_LABEL } from '../gang.ts';
import type { Template } from '../model.ts';
import { relayPod } from './relay-pod.ts';

const relayOf = (template: Template) =>
  relayPod(SCHEDULER, groupOf(template), template, { digest: 'abc', encrypt: true });

test("it has the worker's image, identity and certificates, and none of its work or its size", () => {
  const kept = {
    image: 'dask:1',
    env: [{ name: 'A', value: 'b' }],
    volumeMounts: [{ name: 'tls', mountPath: '/tls' }],
  };
  const probe = { httpGet: { port: 8787 } };
  const template = templateWith(
    { ...kept, livenessProbe: probe, startupProbe: probe, resources: { limits: { 'nvidia.com/gpu': '1' } } },
    {
      containers: [{ name: 'sidecar' }],
      serviceAccountName: 'calc',
      volumes: [{ name: 'tls', secret: { secretName: 'tls' } }],
      hostNetwork: true,
      schedulingGates: [{ name: 'gate' }],
    },
  );
  const { spec } = relayOf({
    ...hooked(groupOf(template)),
    claims: [{ metadata: { name: 'spill' }, spec: {} }],
  });
  expect(spec).toMatchObject({
    containers: [kept],
    serviceAccountName: 'calc',
    volumes: [{ name: 'tls' }, { name: 'spill', emptyDir: {} }],
    restartPolicy: 'Never',
    terminationGracePeriodSeconds: 1,
  });
  expect(JSON.stringify(spec)).not.toMatch(/nvidia|liveness|startup|lifecycle|hostNetwork|schedulingGates/);
});

test.each<[Partial<Container>, 'command' | 'args']>([
  [{ args: ['dask', 'worker'] }, 'args'],
  [{ args: ['/bin/bash', '-c', 'dask worker'] }, 'args'],
  [{ command: ['dask'], args: ['worker'] }, 'command'],
  [{ args: ['--nthreads=1'] }, 'command'],
  [{ args: undefined }, 'command'],
])(
  'for %j the script goes in %s, so that an entry point runs only if it takes a command',
  (worker, field) => {
    const { command, args } = relayOf(templateWith(worker)).spec.containers[0]!;
    expect({ command: command?.[0], args: args?.[0] }).toEqual({ [field]: '/bin/sh' });
  },
);

test("it is neither a worker, a scheduler nor a member of a gang, and keeps the user's labels", () => {
  const template = templateWith({});
  const apparmor = 'container.apparmor.security.beta.kubernetes.io';
  template.pod.metadata = {
    labels: { ...groupOf(template).labels, [GROUP_LABEL]: 'calc', team: 'a' },
    annotations: {
      'prometheus.io/scrape': 'true',
      [`${apparmor}/worker`]: 'x',
      [`${apparmor}/sidecar`]: 'x',
      b: 'c',
    },
  };
  expect(relayOf(template).metadata).toEqual({
    labels: { cluster: 'calc', role: 'relay', team: 'a' },
    annotations: { [`${apparmor}/worker`]: 'x', b: 'c' },
  });
});
