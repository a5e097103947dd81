import { type Container, type KubeObject, type ObjectKey, type Pod, Pods } from '@tutti/kube';
import { eventually } from '@tutti/testing';
import { SLOW, type SuiteCluster } from './cluster.ts';

const DASK_KIND = 'clusters.dask.charmtx.com';
const SCATTERED = 30;

// The defaults wait 5 s and then look every 10 s.
const QUICK_PROBE = {
  httpGet: { path: '/health', port: 'http-dashboard' },
  periodSeconds: 1,
  timeoutSeconds: 10,
};
// Python starts slowly on a busy machine, and a restart would lose the data that the suites look for.
const PATIENT_PROBE = { ...QUICK_PROBE, periodSeconds: 10, failureThreshold: 18 };

/** A Dask Cluster with real pods. */
export class DaskCluster {
  readonly key: Required<ObjectKey>;

  constructor(
    private readonly cluster: SuiteCluster,
    namespace: string,
    name = 'dask',
  ) {
    this.key = { namespace, name };
  }

  /** Creates it and waits until it is Ready. */
  async create(workers: number): Promise<void> {
    const template = (name: string, args: string[]): object => {
      const container: Container = {
        name,
        image: this.cluster.target.daskImage,
        args: ['dask', name, ...args],
        readinessProbe: QUICK_PROBE,
        livenessProbe: PATIENT_PROBE,
      };
      return { spec: { containers: [container], terminationGracePeriodSeconds: 3 } };
    };
    const workerArgs = [
      ...['--name=$(DASK_WORKER_NAME)', '--host=$(DASK_WORKER_ADDRESS)', '--worker-port=$(DASK_WORKER_PORT)'],
      ...['--dashboard-address=$(DASK_WORKER_ADDRESS):$(DASK_DASHBOARD_PORT)', '--nthreads=1'],
    ];
    await apply(this.cluster, {
      apiVersion: 'dask.charmtx.com/v1alpha1',
      kind: 'Cluster',
      metadata: this.key,
      spec: {
        scheduler: { template: template('scheduler', []) },
        workers: { replicas: workers, template: template('worker', workerArgs) },
      },
    });
    await this.waitForWorkers(workers);
    // A worker answers its probe a moment before it has joined.
    await this.python(`client.wait_for_workers(${workers}, timeout=120)`);
  }

  async scale(replicas: number): Promise<void> {
    await this.kubectl('scale', `${DASK_KIND}/${this.key.name}`, `--replicas=${replicas}`);
  }

  /** Waits until it is Ready at its present generation, with just so many worker pods. */
  async waitForWorkers(count: number): Promise<void> {
    await waitUntilReady(this.cluster, DASK_KIND, this.key);
    await eventually(async () => {
      const { length } = await this.pods('worker');
      if (length !== count) throw new Error(`There are ${length} worker pods, not ${count}`);
    }, SLOW);
  }

  pods(role: 'scheduler' | 'worker'): Promise<Pod[]> {
    const labelSelector = `dask.charmtx.com/cluster=${this.key.name},dask.charmtx.com/role=${role}`;
    return this.cluster.client.list(Pods, { namespace: this.key.namespace, labelSelector });
  }

  /** Runs the body of a Python function that has a `client`, connected through the Service, and returns its result. */
  async python(body: string): Promise<unknown> {
    const { name, namespace } = this.key;
    const script = `
import json
from distributed import Client
def main(client):
${body.trim().replace(/^/gm, '    ')}
with Client("tcp://${name}-scheduler.${namespace}:8786", timeout=60) as client:
    print(json.dumps(main(client)))`;
    return JSON.parse(
      await this.kubectl('exec', `deployment/${name}-scheduler`, '--', 'python', '-c', script),
    );
  }

  /** Spreads values over all workers. Dask cannot compute scattered data again, so a loss is for good. */
  async scatter(): Promise<{ values: number[]; holders: number }> {
    return (await this.python(`
import random
values = random.sample(range(10**9), ${SCATTERED})
workers = sorted(client.nthreads())
futures = [client.scatter(value, workers=[workers[index % len(workers)]]) for index, value in enumerate(values)]
client.publish_dataset(kept=futures)
return {"values": values, "holders": len({held[0] for held in client.who_has(futures).values()})}`)) as {
      values: number[];
      holders: number;
    };
  }

  /** The values of `scatter`, as the workers hold them now. */
  gather(): Promise<unknown> {
    return this.python('return [future.result(timeout=60) for future in client.get_dataset("kept")]');
  }

  private kubectl(...args: string[]): Promise<string> {
    return this.cluster.kubectl(['--namespace', this.key.namespace, ...args]);
  }
}

/** Creates a PodGroup and as many members as it needs. Each runs until `finishMember`, or until it is deleted. */
export async function createPodGroup(
  cluster: SuiteCluster,
  key: Required<ObjectKey>,
  size: number,
): Promise<string[]> {
  await apply(cluster, {
    apiVersion: 'scheduling.x-k8s.io/v1alpha1',
    kind: 'PodGroup',
    metadata: key,
    spec: { minMember: size },
  });
  const members = Array.from({ length: size }, (_, index) => `${key.name}-${index}`);
  for (const member of members) await createMember(cluster, key, member);
  return members;
}

/** `onTerm` is its exit code after SIGTERM. */
export async function createMember(
  cluster: SuiteCluster,
  group: Required<ObjectKey>,
  name: string,
  onTerm = 143,
): Promise<void> {
  const script = `trap 'exit ${onTerm}' TERM; until [ -e /tmp/finish ]; do sleep 0.3; done`;
  await cluster.client.create(Pods, {
    metadata: { namespace: group.namespace, name, labels: { 'scheduling.x-k8s.io/pod-group': group.name } },
    spec: {
      restartPolicy: 'Never',
      containers: [{ name: 'member', image: cluster.target.daskImage, command: ['sh', '-c', script] }],
    },
  });
}

/** Makes a running member exit with 0. */
export async function finishMember(cluster: SuiteCluster, namespace: string, name: string): Promise<void> {
  // The delay lets this command end before its container does.
  const script = '(sleep 1; touch /tmp/finish) >/dev/null 2>&1 &';
  await cluster.kubectl(['exec', '--namespace', namespace, name, '--', 'sh', '-c', script]);
}

export async function apply(cluster: SuiteCluster, object: object): Promise<void> {
  await cluster.kubectl(['apply', '--validate=strict', '--filename=-'], JSON.stringify(object));
}

/** An object of any kind, named as for kubectl. */
export async function read(
  cluster: SuiteCluster,
  kind: string,
  key: ObjectKey,
): Promise<KubeObject & { status?: Record<string, unknown> }> {
  return JSON.parse(
    await cluster.kubectl(['get', ...argumentsFor(kind, key), '--output=json']),
  ) as KubeObject;
}

/** kubectl disregards a condition from an earlier generation. */
export async function waitUntilReady(cluster: SuiteCluster, kind: string, key: ObjectKey): Promise<void> {
  await cluster.kubectl(['wait', ...argumentsFor(kind, key), '--for=condition=Ready', '--timeout=180s']);
}

function argumentsFor(kind: string, { name, namespace }: ObjectKey): string[] {
  return [`${kind}/${name}`, ...(namespace ? ['--namespace', namespace] : [])];
}
