import { beforeAll, expect, test } from '@jest/globals';
import { eventually } from '@tutti/testing';
import {
  apply,
  builtInTest,
  createMember,
  createPodGroup,
  finishMember,
  read,
  SLOW,
  testPermissionsAlone,
  useCluster,
} from '../src/index.ts';

const KIND = 'podgroups.scheduling.x-k8s.io';

const cluster = useCluster();
let namespace: string;

beforeAll(async () => {
  await cluster.installChart({ controllers: ['podgroup'] });
  namespace = await cluster.createNamespace();
});

function expectStatus(name: string, status: Record<string, unknown>): Promise<void> {
  return eventually(
    async () => expect((await read(cluster, KIND, { namespace, name })).status).toMatchObject(status),
    SLOW,
  );
}

const deletePods = (...names: string[]) =>
  cluster.kubectl(['delete', 'pod', '--namespace', namespace, ...names]);

test('a group goes to Running and Finished, and keeps that phase when its pods are deleted', async () => {
  const members = await createPodGroup(cluster, { namespace, name: 'job' }, 3);
  await expectStatus('job', { phase: 'Running', running: 3 });

  for (const member of members) await finishMember(cluster, namespace, member);
  await expectStatus('job', { phase: 'Finished', running: 0, succeeded: 3 });

  await deletePods(...members);
  await expectStatus('job', { phase: 'Finished', succeeded: 0 });
});

// The kubelet gives the pod a last phase before it goes: Failed or Succeeded, by the exit code.
test.each([143, 0])('deleting a running member that exits with %i does not end the group', async (code) => {
  const key = { namespace, name: `exit-${code}` };
  const [first] = await createPodGroup(cluster, key, 1);
  await createMember(cluster, key, `${key.name}-last`, code);
  await expectStatus(key.name, { phase: 'Running', running: 2 });

  await deletePods(first!);
  await expectStatus(key.name, { phase: 'Running', running: 1 });

  // An end phase would outlast the pod, so Pending shows that the group never took one.
  await deletePods(`${key.name}-last`);
  await expectStatus(key.name, { phase: 'Pending', running: 0, succeeded: 0, failed: 0 });

  await createMember(cluster, key, `${key.name}-new`);
  await expectStatus(key.name, { phase: 'Running', running: 1 });
});

test('one label makes a Job a gang, which runs to its end with no failure', async () => {
  const key = { namespace, name: 'labelled' };
  const containers = [{ name: 'work', image: cluster.target.daskImage, command: ['sh', '-c', 'true'] }];
  await apply(cluster, {
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: { ...key, labels: { 'tutti.operator/gang': 'true' } },
    spec: {
      parallelism: 2,
      completions: 2,
      backoffLimit: 0,
      template: { spec: { restartPolicy: 'Never', containers } },
    },
  });
  const wait = ['wait', '--namespace', namespace, '--for=condition=Complete', '--timeout=120s'];
  await cluster.kubectl([...wait, `job/${key.name}`]);
  await expectStatus(`job-${key.name}`, { phase: 'Finished', succeeded: 2 });
});

builtInTest(
  'a Job that the policy gates starts only as a whole, and runs to its end',
  'MutatingAdmissionPolicy',
  async () => {
    const policed = await cluster.createNamespace();
    const key = { namespace: policed, name: 'gang' };
    const kubectl = (...args: string[]) => cluster.kubectl(['--namespace', policed, ...args]);
    await cluster.installChart({ controllers: ['podgroup'], values: { 'gangPolicy.namespaces': [policed] } });
    const label = 'scheduling.x-k8s.io/pod-group';
    await eventually(async () => {
      const probe = [
        'run',
        'probe',
        '--image=none',
        `--labels=${label}=gang`,
        '--dry-run=server',
        '--output=json',
      ];
      expect(await kubectl(...probe)).toContain('tutti.operator/gang');
    });

    await apply(cluster, {
      apiVersion: 'scheduling.x-k8s.io/v1alpha1',
      kind: 'PodGroup',
      metadata: key,
      spec: { minMember: 3 },
    });
    const containers = [
      {
        name: 'work',
        image: cluster.target.daskImage,
        command: ['sh', '-c', 'true'],
        resources: { requests: { cpu: '10m' } },
      },
    ];
    const template = {
      metadata: { labels: { [label]: key.name } },
      spec: { restartPolicy: 'Never', containers },
    };
    await apply(cluster, {
      apiVersion: 'batch/v1',
      kind: 'Job',
      metadata: key,
      spec: { parallelism: 2, completions: 3, template },
    });
    await eventually(async () => expect(await kubectl('get', KIND)).toContain('2 of 3 members'));
    expect((await kubectl('get', 'pods')).match(/SchedulingGated/g)).toHaveLength(2);

    await kubectl('patch', 'job/gang', '--patch={"spec":{"parallelism":3}}');
    await kubectl('wait', 'job/gang', '--for=condition=Complete', '--timeout=120s');
    await eventually(async () =>
      expect((await read(cluster, KIND, key)).status).toMatchObject({ phase: 'Finished' }),
    );
  },
);

testPermissionsAlone(cluster, 'podgroup');
