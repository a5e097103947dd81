import { Problem } from '@tutti/runtime';
import { type DominoCluster, type DominoSpec, specOf } from './kind.ts';
import { imageOf } from './naming.ts';
import { settingsCondition } from './status.ts';
import { schedulerTemplate, workerTemplate } from './templates.ts';

const resources = { requests: { cpu: '1', memory: '1Gi' } };
const keytab = { contents: 'b25l', mountPath: '/etc/security' };

function read({ worker, ...rest }: Record<string, unknown>, name = 'calc'): DominoSpec | Problem {
  const spec = { worker: { resources, ...(worker as object) }, ...rest };
  return specOf({ metadata: { name }, spec } as unknown as DominoCluster);
}

function valid(spec: Record<string, unknown> = {}): DominoSpec {
  const result = read(spec);
  if (result instanceof Problem) throw result;
  return result;
}

describe('a spec that was stored under a looser CRD', () => {
  test('gets the defaults', () => {
    expect(valid({ schedulerPort: 0, networkPolicy: { clientLabels: {} } })).toMatchObject({
      ...{ schedulerPort: 8786, dashboardPort: 8787, workerPort: 3000, nannyPort: 3001 },
      image: { repository: 'daskdev/dask', tag: '2021.7.2', pullPolicy: 'IfNotPresent' },
      worker: { replicas: 1 },
      networkPolicy: { enabled: true, clientLabels: { 'dask-client': 'true' } },
      podSecurityContext: { runAsUser: 65_534 },
    });
  });

  test.each([
    [{ nannyPort: 80 }, 'spec.nannyPort: must be from 1024'],
    [{ nannyPort: 0, workerPort: 3001 }, 'must all differ'],
    [{ image: { repository: 'dask', tag: ' ' } }, 'spec.image.tag'],
    [{ worker: { resources: { requests: { cpu: '1' } } } }, 'must hold cpu and memory'],
    [{ autoscaling: { minReplicas: 3, maxReplicas: 2 } }, 'must not exceed'],
    [
      { autoscaling: { maxReplicas: 2 }, worker: { adaptive: { minimum: 0, maximum: 1 } } },
      'exclude each other',
    ],
    [{ kerberosKeytab: { mountPath: '/a' } }, 'either contents or secretRef'],
    [{ istioMutualTLSMode: 'strict' }, 'spec.istioMutualTLSMode'],
  ])('%j is refused with its cause', (spec, cause) => {
    expect(read(spec)).toMatchObject({ reason: 'InvalidSpec', message: expect.stringContaining(cause) });
  });

  test('a broken keytab is not quoted', () => {
    const { message } = read({ kerberosKeytab: { ...keytab, contents: 'hunter2!' } }) as Problem;
    expect(message).toContain('spec.kerberosKeytab.contents');
    expect(message).not.toContain('hunter2');
  });

  test.each(['a.b', 'x'.repeat(38)])('the name %s is refused', (name) => {
    expect(read({}, name)).toMatchObject({ reason: 'InvalidName', terminal: true });
  });
});

test.each([
  ['', 'daskdev/dask', 'docker.io/daskdev/dask:1'],
  ['', 'dask', 'docker.io/library/dask:1'],
  ['', 'localhost/dask', 'localhost/dask:1'],
  ['', 'example.com/dask', 'example.com/dask:1'],
  ['mirror:5000', 'a/dask', 'mirror:5000/a/dask:1'],
])('registry "%s" and repository %s give %s', (registry, repository, expected) => {
  expect(imageOf(valid({ image: { registry, repository, tag: '1' } }))).toBe(expected);
});

test.each([
  [{ worker: { replicas: 9, forceRemovalAfterSeconds: 5, retireOnDrain: true } }, []],
  [{ worker: { adaptive: { minimum: 0, maximum: 1 } } }, []],
  [{ autoscaling: { maxReplicas: 2 }, networkPolicy: { enabled: false }, istioMutualTLSMode: 'STRICT' }, []],
  [{ podSecurityPolicy: 'a', additionalClientPorts: [{ port: 1 }] }, []],
  [{ scheduler: { resources: {}, httpApi: true }, envVars: [], serviceAccount: {}, workerPort: 0 }, []],
  [{ kerberosKeytab: { ...keytab, contents: 'dHdv' } }, []],
  [{ scheduler: { labels: { a: 'b' } }, worker: { annotations: { a: 'b' } }, globalLabels: { a: 'b' } }, []],
  [{ scheduler: { annotations: { 'tutti.operator/restart': '1' } } }, ['scheduler']],
  [{ worker: { volumes: [{ name: 'a', emptyDir: {} }] } }, ['worker']],
  [{ nannyPort: 4000 }, ['worker']],
  [{ schedulerPort: 4000 }, ['scheduler', 'worker']],
  [{ dashboardPort: 4000 }, ['scheduler', 'worker']],
  [{ image: { repository: 'daskdev/dask', tag: '2', pullPolicy: 'IfNotPresent' } }, ['scheduler', 'worker']],
  [{ envVars: [{ name: 'A' }] }, ['scheduler', 'worker']],
  [{ imagePullSecrets: [{ name: 'a' }] }, ['scheduler', 'worker']],
  [{ podSecurityContext: {} }, ['scheduler', 'worker']],
  [{ serviceAccount: { name: 'mine' } }, ['scheduler', 'worker']],
  [{ kerberosKeytab: { secretRef: { name: 'a' }, mountPath: keytab.mountPath } }, ['scheduler', 'worker']],
])('the edit %j replaces %j', (edit, replaced) => {
  const revisionsOf = (spec: DominoSpec) => ({
    scheduler: schedulerTemplate('calc', spec).revision,
    worker: workerTemplate('calc', spec, spec.schedulerPort).revision,
  });
  const before = revisionsOf(valid({ kerberosKeytab: keytab }));
  const after = revisionsOf(valid({ kerberosKeytab: keytab, ...edit }));
  expect((['scheduler', 'worker'] as const).filter((role) => before[role] !== after[role])).toEqual(replaced);
});

test('a claim keeps its volume mode, which is Filesystem when unset', () => {
  const volumeClaimTemplates = [
    { name: 'a', spec: {} },
    { name: 'b', spec: { volumeMode: 'Block' } },
  ];
  const { claims } = workerTemplate('calc', valid({ worker: { volumeClaimTemplates } }), 8786);
  expect(claims?.map(({ spec }) => spec?.volumeMode)).toEqual(['Filesystem', 'Block']);
});

test("making a template leaves the spec's own lists alone", () => {
  const worker = { volumes: [{ name: 'a' }], volumeMounts: [{ name: 'a', mountPath: '/a' }] };
  const spec = valid({ worker, envVars: [{ name: 'A' }], kerberosKeytab: keytab });
  const before = structuredClone(spec);
  workerTemplate('calc', spec, 8786);
  expect(spec).toEqual(before);
});

test('labels that cannot be applied are left out, and a condition says so', () => {
  const spec = valid({
    image: { repository: 'dask', tag: 'x'.repeat(64) },
    globalLabels: { 'app.kubernetes.io/name': 'mine', team: 'a', tier: 'a' },
    worker: { labels: { 'app.kubernetes.io/component': 'mine', tier: 'b' } },
  });
  expect(workerTemplate('calc', spec, 8786).pod.metadata.labels).toEqual({
    'app.kubernetes.io/name': 'dask',
    'app.kubernetes.io/instance': 'calc',
    'app.kubernetes.io/component': 'worker',
    'app.kubernetes.io/managed-by': 'distributed-compute-operator',
    team: 'a',
    tier: 'b',
  });
  expect(settingsCondition('calc', spec, undefined)).toMatchObject({
    status: false,
    reason: 'LabelIgnored',
    message: expect.stringMatching(/io\/name keeps.*io\/component keeps.*io\/version is left out/),
  });
  expect(settingsCondition('calc', valid(), undefined).status).toBe(true);
});
