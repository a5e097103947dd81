import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { identityOf } from './dask-operations.ts';
import type { SimulatedDaskScheduler } from './dask-scheduler.ts';

interface Answer {
  code: number;
  body: unknown;
}

const NOT_FOUND = { code: 404, body: 'Not Found' };

/** The scheduler's HTTP routes. */
export function createHttpServer(scheduler: SimulatedDaskScheduler, hasApi: boolean): Server {
  const handle = async (incoming: IncomingMessage, response: ServerResponse): Promise<void> => {
    const sent = await text(incoming);
    const path = incoming.url ?? '';
    const request = { op: path, path, body: sent ? (JSON.parse(sent) as unknown) : undefined };
    const answer = scheduler.receive(request, () => serve(scheduler, path, request.body, hasApi));
    const { code, body } = (await answer) as Answer;
    response.writeHead(code).end(typeof body === 'string' ? body : JSON.stringify(body));
  };
  return createServer((incoming, response) => {
    handle(incoming, response).catch(() => response.destroy());
  });
}

function serve(scheduler: SimulatedDaskScheduler, path: string, body: unknown, hasApi: boolean): Answer {
  if (path === '/health') return { code: 200, body: 'ok' };
  if (path === '/json/identity.json') return { code: 200, body: identityOf(scheduler) };
  if (path === '/json/counts.json') {
    const processing = scheduler.idleSince === null ? 1 : 0;
    const counts = { desired_workers: scheduler.wanted, clients: scheduler.clients + 1, processing };
    return { code: 200, body: { ...counts, waiting: 0, unrunnable: 0 } };
  }
  if (!hasApi) return NOT_FOUND;
  switch (path) {
    case '/api/v1/adaptive_target':
      return { code: 200, body: { workers: scheduler.wanted } };
    case '/api/v1/check_idle':
      return { code: 200, body: { idle_since: scheduler.idleSince } };
    case '/api/v1':
      return { code: 200, body: 'API V1' };
    case '/api/v1/get_workers': {
      const workers = scheduler.workers.map(({ name, address }) => ({ name, address }));
      return { code: 200, body: { num_workers: workers.length, workers } };
    }
    case '/api/v1/retire_workers': {
      const { workers } = (body ?? {}) as { workers?: unknown };
      if (!Array.isArray(workers)) return { code: 500, body: { Error: 'Internal Server Error' } };
      const retired = scheduler
        .retire(workers, true)
        .map(({ address, name }) => [address, { id: name, name }]);
      return { code: 200, body: Object.fromEntries(retired) };
    }
    default:
      return NOT_FOUND;
  }
}
