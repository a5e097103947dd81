import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { messageOf } from '@tutti/kube';
import { FatalError } from '../errors.ts';

export interface BindAddress {
  /** Absent for every interface. */
  host?: string;
  port: number;
}

export interface Answer {
  code: number;
  body: string;
  contentType?: string;
  headers?: Record<string, string>;
}

export type Routes = Record<
  string,
  (query: URLSearchParams, authorization?: string) => Answer | Promise<Answer>
>;

export interface RunningServer {
  address: string;
  close(): void;
}

/** Serves read-only routes. `option` names what to change when the address cannot be used. */
export async function serve(
  option: string,
  bind: BindAddress,
  routes: Routes,
  server: Server = createServer(),
): Promise<RunningServer> {
  server.on('request', (request, response) => {
    void answer(routes, request).then((result) => respond(response, result));
  });
  try {
    await once(server.listen(bind), 'listening');
  } catch (error) {
    const taken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    const cause = taken ? 'the port is already in use' : messageOf(error);
    throw new FatalError(`cannot listen on ${bind.host ?? ''}:${bind.port}: ${cause}; change ${option}`);
  }
  const { address, family, port } = server.address() as AddressInfo;
  return {
    address: family === 'IPv6' ? `[${address}]:${port}` : `${address}:${port}`,
    close: () => server.close().closeAllConnections(),
  };
}

async function answer(routes: Routes, { method, url = '', headers }: IncomingMessage): Promise<Answer> {
  const [path = '', query] = url.split('?');
  const route = Object.hasOwn(routes, path) ? routes[path] : undefined;
  if (!route) return { code: 404, body: `not found; try ${Object.keys(routes).join(' or ')}\n` };
  if (method !== 'GET' && method !== 'HEAD') return { code: 405, body: 'only GET is allowed\n' };
  try {
    return await route(new URLSearchParams(query), headers.authorization);
  } catch (error) {
    return { code: 500, body: `${messageOf(error)}\n` };
  }
}

function respond(response: ServerResponse, { code, body, contentType, headers }: Answer): void {
  response
    .writeHead(code, { ...headers, 'Content-Type': contentType ?? 'text/plain; charset=utf-8' })
    .end(body);
}
