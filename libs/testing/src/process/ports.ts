import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { messageOf } from '../eventually.ts';

const ATTEMPTS = 5;

/** A loopback port that was free a moment ago. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** Runs `start` again if another process took a port between `freePort` and the program's own bind. */
export async function retryOnPortRace<T>(start: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await start();
    } catch (error) {
      // Python names the cause at the start of a long traceback, so look at all of a program's output.
      const output = error instanceof Error && typeof error.cause === 'string' ? error.cause : '';
      if (attempt === ATTEMPTS || !/address already in use/i.test(messageOf(error) + output)) throw error;
    }
  }
}
