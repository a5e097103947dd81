import type { Pod } from '@tutti/kube';
import { type PodAnswer, PodCaller, PodCallError, type PodRequest, Problem } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { z } from 'zod';
import { API_ROUTE, ROUTES_VARIABLE } from './routes.ts';

/** The call lasts until the workers' data has been copied. */
const RETIRE_TIMEOUT_MS = 10 * 60_000;

/** A scheduler's HTTP server, in a pod that the cluster owns. */
export interface SchedulerEndpoint {
  pod: Pod;
  port: number;
  /** What `--dashboard-prefix` puts before every route: empty, or a path with no slash at its end. */
  prefix: string;
}

/** One worker process, as the scheduler knows it. */
export interface DaskWorker {
  name: string;
  address: string;
}

const workerList = z.object({
  // A name made of digits comes back as a number.
  workers: z.array(
    z.object({ name: z.union([z.string(), z.number()]).transform(String), address: z.string() }),
  ),
});
const retiredWorkers = z.record(z.string(), z.object({}));

/** The scheduler's HTTP API. Each failure is a `Problem`, whose message repeats nothing of the answer. */
@injectable()
export class SchedulerApi {
  constructor(@inject(PodCaller) private readonly caller: PodCaller) {}

  async workers(context: { signal: AbortSignal }, endpoint: SchedulerEndpoint): Promise<DaskWorker[]> {
    return (await this.call(context, endpoint, { path: '/api/v1/get_workers' }, workerList)).workers;
  }

  /**
   * Has these workers' data moved to others, and returns the addresses of those that then left. It may have
   * worked even if it throws: only `workers` can tell.
   */
  async retire(
    context: { signal: AbortSignal },
    endpoint: SchedulerEndpoint,
    addresses: readonly string[],
  ): Promise<string[]> {
    if (addresses.length === 0) return [];
    // With a count or a null list, the scheduler would choose the workers itself.
    const body = { workers: addresses };
    const request = { path: '/api/v1/retire_workers', body, timeoutMs: RETIRE_TIMEOUT_MS };
    return Object.keys(await this.call(context, endpoint, request, retiredWorkers));
  }

  private async call<T>(
    context: { signal: AbortSignal },
    { pod, port, prefix }: SchedulerEndpoint,
    request: Omit<PodRequest, 'port'>,
    schema: z.ZodType<T>,
  ): Promise<T> {
    const path = prefix + request.path;
    const subject = `Scheduler pod ${pod.metadata.name}`;
    let answer: PodAnswer;
    try {
      answer = await this.caller.call(context, pod, { ...request, path, port });
    } catch (error) {
      if (!(error instanceof PodCallError)) throw error;
      throw new Problem(
        'SchedulerUnreachable',
        `${subject} does not answer (${error.message}). It may be overloaded, or a network policy or ` +
          'service mesh may keep the manager from its dashboard port',
      );
    }
    if (answer.code === 404) {
      const message = `${subject} does not serve ${path}: its ${ROUTES_VARIABLE} must list ${API_ROUTE}`;
      throw new Problem('SchedulerApiDisabled', message);
    }
    const parsed = answer.code === 200 ? schema.safeParse(parseJson(answer.body)) : undefined;
    if (parsed?.success) return parsed.data;
    const what = parsed ? 'something that is not a list of workers' : `HTTP ${answer.code}`;
    throw new Problem('SchedulerError', `${subject} answered ${path} with ${what}`);
  }
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
