import { startTestCluster, type TestCluster } from '@tutti/testing';
import { dominoSpec, DominoSubject, KEYTAB } from './support/domino.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'] });
});
afterAll(() => cluster.stop());

test.each([
  [{ workerPort: 1023 }, 'must be from 1024'],
  [{ workerPort: 65_536 }, 'spec.workerPort'],
  [{ schedulerPort: 0, nannyPort: 8786 }, 'must all differ'],
  [{ image: { repository: 'dask' } }, 'spec.image.tag: Required'],
  [{ image: { repository: ' ', tag: '1' } }, 'spec.image.repository'],
  [{ worker: { replicas: -1 } }, 'spec.worker.replicas'],
  [{ worker: { resources: { requests: { cpu: 1 } } } }, 'must hold cpu and memory'],
  [{ worker: { resources: undefined } }, 'must hold cpu and memory'],
  [{ autoscaling: { minReplicas: 3, maxReplicas: 2 } }, 'must not exceed'],
  [{ autoscaling: { minReplicas: 0, maxReplicas: 2 } }, 'minReplicas'],
  [{ autoscaling: { maxReplicas: 2, averageCPUUtilization: 0 } }, 'averageCPUUtilization'],
  [{ autoscaling: { maxReplicas: 2, scaleDownStabilizationWindowSeconds: -1 } }, 'WindowSeconds'],
  [
    { autoscaling: { maxReplicas: 2 }, worker: { adaptive: { minimum: 0, maximum: 1 } } },
    'exclude each other',
  ],
  [{ kerberosKeytab: { contents: KEYTAB } }, 'mountPath: Required'],
  [{ kerberosKeytab: { mountPath: '/a' } }, 'either contents or secretRef'],
  [{ kerberosKeytab: { contents: KEYTAB, secretRef: { name: 'a' }, mountPath: '/a' } }, 'either contents'],
  [{ istioMutualTLSMode: 'strict' }, 'Unsupported value'],
])('the API server refuses %j', async (more, cause) => {
  const subject = new DominoSubject(cluster, { namespace: 'default', name: 'refused' });
  await expect(subject.create(dominoSpec(1, more))).rejects.toThrow(cause);
});
