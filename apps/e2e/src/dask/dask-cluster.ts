import { expect } from '@jest/globals';
import { apiVersionOf, type KubeObject, type ObjectKey, type Pod, Pods, resourceName } from '@tutti/kube';
import { eventsOf, eventually, findCondition, type FoundCondition } from '@tutti/testing';
import { SLOW, type SuiteCluster } from '../cluster.ts';
import { indent, PythonSession } from '../python-session.ts';
import { apply, waitUntilReady } from '../workloads.ts';
import { CHARM, type DaskApi, type Extras, type Role, SMALL } from './apis.ts';

const SCATTERED = 30;

/** A Dask cluster with real pods. */
export class DaskCluster {
  readonly key: Required<ObjectKey>;
  /** The path of the one certificate, with its key, under which the pods speak TLS. */
  certificate: string | undefined;
  private session: PythonSession | undefined;

  constructor(
    private readonly cluster: SuiteCluster,
    namespace: string,
    readonly api: DaskApi = CHARM,
    name = 'dask',
  ) {
    this.key = { namespace, name };
  }

  /** Creates it and waits until it is Ready. */
  async create(workers: number, image = this.cluster.target.daskImage, extras?: Extras): Promise<void> {
    await this.apply(this.api.spec(this.key.name, image, workers, extras));
    await this.waitForWorkers(workers);
  }

  apply(spec: object): Promise<void> {
    const { resource } = this.api;
    return apply(this.cluster, {
      apiVersion: apiVersionOf(resource),
      kind: resource.kind,
      metadata: this.key,
      spec,
    });
  }

  async scale(replicas: number): Promise<void> {
    await this.kubectl('scale', this.reference, `--replicas=${replicas}`);
  }

  /** Of Domino's fields, few reach the workers alone, so every API is rolled by its memory request. */
  roll(memory: string): Promise<void> {
    const { workerBlock, workerResources } = this.api;
    return this.set(workerBlock + workerResources, { requests: { ...SMALL.requests, memory } });
  }

  /** Sets the field at a JSON pointer. */
  async set(path: string, value: unknown): Promise<void> {
    await this.kubectl(
      'patch',
      this.reference,
      '--type=json',
      '--patch',
      JSON.stringify([{ op: 'add', path, value }]),
    );
  }

  async delete(...options: string[]): Promise<void> {
    await this.kubectl('delete', this.reference, '--timeout=180s', ...options);
  }

  read(): Promise<KubeObject> {
    return this.cluster.client.get(this.api.resource, this.key);
  }

  /** Waits until it is Ready at its present generation, with just so many worker pods, and all have joined. */
  async waitForWorkers(count: number): Promise<void> {
    await waitUntilReady(this.cluster, resourceName(this.api.resource), this.key);
    await this.waitForJoined(count);
  }

  /** Waits until there are just so many worker pods, and workers on the scheduler. */
  async waitForJoined(count: number): Promise<void> {
    await eventually(async () => {
      expect(await this.podNames('worker')).toHaveLength(count);
      expect(await this.python('return len(client.nthreads())')).toBe(count);
    }, SLOW);
  }

  /** Waits until `Ready` is false for this reason. */
  waitUntilBlocked(reason: string): Promise<FoundCondition | undefined> {
    return eventually(async () => {
      const ready = findCondition(await this.read(), 'Ready');
      expect(ready).toMatchObject({ status: 'False', reason });
      return ready;
    }, SLOW);
  }

  /** Waits until `Ready` says this, for whatever reason. */
  waitUntilSaying(words: string): Promise<void> {
    return eventually(
      async () => expect(findCondition(await this.read(), 'Ready')?.message).toContain(words),
      SLOW,
    );
  }

  /** The messages of its Events with this reason. */
  async events(reason: string): Promise<string[]> {
    const events = await eventsOf(this.cluster.client, await this.read());
    return events.filter((event) => event.reason === reason).map(({ message }) => message ?? '');
  }

  /** Through the API that drains use, which a disruption budget can refuse. */
  async evict({ metadata: { name, namespace = '' } }: Pod): Promise<void> {
    await this.cluster.client.request({
      method: 'POST',
      path: `/api/v1/namespaces/${namespace}/pods/${name}/eviction`,
      body: { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name } },
    });
  }

  /** Waits until the object and its pods are gone. */
  waitUntilGone(): Promise<void> {
    return eventually(async () => {
      expect(await this.cluster.client.find(this.api.resource, this.key)).toBeUndefined();
      expect([...(await this.podNames('scheduler')), ...(await this.podNames('worker'))]).toEqual([]);
    }, SLOW);
  }

  pods(role: Role): Promise<Pod[]> {
    const { namespace, name } = this.key;
    return this.cluster.client.list(Pods, { namespace, labelSelector: this.api.selector(name, role) });
  }

  async podNames(role: Role): Promise<string[]> {
    return (await this.pods(role)).map(({ metadata }) => metadata.name);
  }

  /** What changes when one of these pods is replaced, or its container restarts. */
  async runs(role: Role): Promise<{ uid: string; restarts: number | undefined }[]> {
    return (await this.pods(role)).map(({ metadata: { uid }, status }) => ({
      uid,
      restarts: status?.containerStatuses?.[0]?.restartCount,
    }));
  }

  async schedulerPod(): Promise<Pod> {
    const [pod, ...others] = await this.pods('scheduler');
    if (!pod || others.length > 0)
      throw new Error(`${this.reference} does not have exactly one scheduler pod`);
    return pod;
  }

  /** Runs the body of a Python function that has a `client`, connected through the Service, and returns its result. */
  async python(body: string): Promise<unknown> {
    const { name, namespace } = this.key;
    if (!this.session || this.session.hasEnded) {
      const exec = ['exec', '--stdin', '--namespace', namespace, (await this.schedulerPod()).metadata.name];
      const { kubectl } = this.cluster.target.binaries;
      this.session = new PythonSession((args) =>
        this.cluster.spawn(kubectl, [...exec, '--', 'python', ...args]),
      );
    }
    const { certificate } = this;
    const address = `${certificate ? 'tls' : 'tcp'}://${this.api.schedulerService(name)}.${namespace}:8786`;
    const security = certificate
      ? `Security(tls_ca_file="${certificate}", tls_client_cert="${certificate}")`
      : 'None';
    return this.session.run(`
from distributed import Client, Security
with Client("${address}", timeout=60, security=${security}) as client:
${indent(body)}`);
  }

  /**
   * Spreads values over all workers. Dask cannot compute scattered data again, so a loss is
   * for good.
   */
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

  /** Lets the workers forget them. */
  async release(): Promise<void> {
    await this.python('client.unpublish_dataset("kept")');
  }

  kubectl(...args: string[]): Promise<string> {
    return this.cluster.kubectl(['--namespace', this.key.namespace, ...args]);
  }

  private get reference(): string {
    return `${resourceName(this.api.resource)}/${this.key.name}`;
  }
}
