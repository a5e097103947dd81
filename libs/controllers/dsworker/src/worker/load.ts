import type { Pod } from '@tutti/kube';
import { PodCallError, PodCaller, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { actuatorPort } from './pod.ts';
import { workerContainer } from './revision.ts';

/** Tasks on each worker, by the pod's name. A worker that is absent has an unknown load. */
export type Loads = ReadonlyMap<string, number>;

const CALL_TIMEOUT_MS = 2_000;
/** No call starts later than this, however many workers there are. */
const ROUND_MS = 3_000;
const CALLS_IN_PARALLEL = 32;
const MAX_BYTES = 4 * 1024 * 1024;

/** A worker's running and waiting tasks, from its Prometheus page; undefined if that does not say. */
export function parseLoad(page: string): number | undefined {
  const running = gauge(page, 'ds_worker_active_execute_thread');
  const waiting = gauge(page, 'ds_worker_execute_queue_size');
  // The pair is 3.2's, and the single gauge 3.0's and 3.1's.
  return running !== undefined && waiting !== undefined ? running + waiting : gauge(page, 'ds_task_running');
}

/** The sum of a gauge's series, if each is a count. */
function gauge(page: string, name: string): number | undefined {
  const values = page
    .split('\n')
    .filter((line) => line.startsWith(`${name}{`) || line.startsWith(`${name} `))
    .map((line) => line.slice(Math.max(line.lastIndexOf('}') + 1, name.length)))
    .map((rest) => Number(/\S+/.exec(rest)?.[0]));
  const usable = values.length > 0 && values.every((value) => Number.isFinite(value) && value >= 0);
  return usable ? values.reduce((sum, value) => sum + value) : undefined;
}

@injectable()
export class LoadReader {
  constructor(@inject(PodCaller) private readonly caller: PodCaller) {}

  async read(context: ReconcileContext, workerName: string, pods: readonly Pod[]): Promise<Loads> {
    const loads = new Map<string, number>();
    const lastStart = performance.now() + ROUND_MS;
    const unread = pods.values();
    const readSome = async (): Promise<void> => {
      for (const pod of unread) {
        if (performance.now() > lastStart) return;
        const load = await this.readOne(context, workerName, pod);
        if (load !== undefined) loads.set(pod.metadata.name, load);
      }
    };
    await Promise.all(Array.from({ length: CALLS_IN_PARALLEL }, readSome));
    return loads;
  }

  private async readOne(
    context: ReconcileContext,
    workerName: string,
    pod: Pod,
  ): Promise<number | undefined> {
    try {
      const { code, body } = await this.caller.call(context, pod, {
        port: actuatorPort(workerContainer(workerName, pod)?.env),
        path: '/actuator/prometheus',
        timeoutMs: CALL_TIMEOUT_MS,
        maxBytes: MAX_BYTES,
      });
      return code === 200 ? parseLoad(body) : undefined;
    } catch (error) {
      if (!(error instanceof PodCallError)) throw error;
      context.log.debug({ pod: pod.metadata.name, error: error.message }, "Cannot read a worker's load");
      return undefined;
    }
  }
}
