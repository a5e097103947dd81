import { expect } from '@jest/globals';
import type { Pod } from '@tutti/kube';
import { eventually } from '@tutti/testing';
import { SLOW } from '../cluster.ts';
import type { DaskCluster } from './dask-cluster.ts';

/** A task notes each of its starts on the scheduler, and if it is `held` runs until the test lets it end. */
const TASK = `
def task(name, held, result):
    import time
    from distributed import get_worker
    worker = get_worker()
    worker.log_event("starts", name)
    while held and name not in getattr(worker, "released", ()):
        time.sleep(0.05)
    return result

def keep(future, name):
    import time
    # A future that is published before the scheduler has built its graph is dropped with the client.
    while not client.sync(client.scheduler.get_task_status, keys=[future.key])[future.key]:
        time.sleep(0.05)
    client.publish_dataset(future, name=name)
`;

/** Work on one cluster that has to come through whatever the test does: no task starts twice, and no value is lost. */
export class Journal {
  private readonly tasks: string[] = [];
  private readonly datasets = new Map<string, string>();
  private values: number[] | undefined;

  constructor(private readonly dask: DaskCluster) {}

  /** Puts new values on every worker. */
  async scatter(): Promise<void> {
    if (this.values) await this.dask.release();
    this.values = (await this.dask.scatter()).values;
  }

  /** Starts a task in each of these pods, which runs until `release`. */
  async occupy(pods: readonly Pod[]): Promise<void> {
    for (const { status } of pods) {
      const name = `task-${this.tasks.length}`;
      this.tasks.push(name);
      this.datasets.set(name, name);
      await this.dask.python(`${TASK}
placed = {"workers": ["${status?.podIP ?? ''}"], "allow_other_workers": True}
keep(client.submit(task, "${name}", True, "${name}", key="job-${name}", **placed), "${name}")`);
    }
    await this.waitForStarts();
  }

  /** Starts a peer-to-peer rechunk that every worker has a part in, and that waits for its last input until `release`. */
  async shuffle(): Promise<void> {
    const names = Array.from({ length: 8 }, (_, index) => `block-${this.tasks.length + index}`);
    const dataset = `sum-${this.tasks.length}`;
    this.tasks.push(...names);
    this.datasets.set(dataset, String(8 * 8));
    await this.dask.python(`${TASK}
import dask, dask.array, numpy
names = ${JSON.stringify(names)}
def block(name):
    made = dask.delayed(task)(name, name == names[-1], numpy.ones((1, 8), int), dask_key_name="make-" + name)
    return dask.array.from_delayed(made, (1, 8), int)
# Or Dask would first join the small blocks into one.
dask.config.set({"array.chunk-size": "64B"})
total = dask.array.concatenate([block(name) for name in names]).rechunk((8, 1), method="p2p").sum()
keep(client.compute(total), "${dataset}")`);
    await this.waitForStarts();
    await eventually(async () => {
      const free = await this.dask.python('return client.sync(client.scheduler.workers_to_close, n=100)');
      expect(free).toEqual([]);
    }, SLOW);
  }

  /** Waits until so many workers take no new task. */
  waitUntilClosed(workers: number): Promise<void> {
    return eventually(async () => {
      const states = await this.dask.python(
        'return list(client.run(lambda dask_worker: dask_worker.status.name).values())',
      );
      expect((states as string[]).filter((each) => each === 'closing_gracefully')).toHaveLength(workers);
    }, SLOW);
  }

  /** A worker may leave as soon as its task ends, before it has answered. */
  async release(): Promise<void> {
    await eventually(() =>
      this.dask.python(
        `client.run(lambda dask_worker: setattr(dask_worker, "released", ${JSON.stringify(this.tasks)}))`,
      ),
    );
  }

  async expectNothingLost(): Promise<void> {
    const results = await this.dask.python(
      `return [str(client.get_dataset(name).result(timeout=60)) for name in ${JSON.stringify([...this.datasets.keys()])}]`,
    );
    expect(results).toEqual([...this.datasets.values()]);
    if (this.values) expect(await this.dask.gather()).toEqual(this.values);
    expect(await this.starts()).toEqual([...this.tasks].sort());
  }

  /** Drops the tasks' results, so that a loss computes none again. */
  async forgetTasks(): Promise<void> {
    await this.dask.python(
      `for name in ${JSON.stringify([...this.datasets.keys()])}: client.unpublish_dataset(name)`,
    );
  }

  private async starts(): Promise<string[]> {
    const starts = await this.dask.python('return [name for _, name in client.get_events("starts")]');
    return (starts as string[]).sort();
  }

  private waitForStarts(): Promise<void> {
    return eventually(async () => expect(await this.starts()).toEqual([...this.tasks].sort()), SLOW);
  }
}
