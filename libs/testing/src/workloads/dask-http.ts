import { createServer, type Server } from 'node:http';
import type { SimulatedDaskScheduler } from './dask-scheduler.ts';

/** The routes that the last release polls for an adaptive cluster, as it does before the upgrade in a test. */
export function createHttpServer(scheduler: SimulatedDaskScheduler): Server {
  return createServer(({ url = '' }, response) => {
    const workers = scheduler.workers.map(({ name, address }) => ({ name, address }));
    const answers: Partial<Record<string, object>> = {
      '/api/v1/adaptive_target': { workers: scheduler.wanted },
      '/api/v1/get_workers': { num_workers: workers.length, workers },
    };
    response.writeHead(answers[url] ? 200 : 404).end(JSON.stringify(answers[url]));
  });
}
