import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, test } from '@jest/globals';
import { freePort, retryOnPortRace } from './ports.ts';

test('a start that finds its port taken is tried again', async () => {
  const rival = createServer().listen(0, '127.0.0.1');
  await once(rival, 'listening');
  const taken = (rival.address() as AddressInfo).port;
  const tried: number[] = [];
  await retryOnPortRace(async () => {
    tried.push(tried.length === 0 ? taken : await freePort());
    const server = createServer().listen(tried.at(-1), '127.0.0.1');
    await once(server, 'listening');
    server.close();
  }).finally(() => rival.close());
  expect(tried).toHaveLength(2);
});

test('any other failure is not', async () => {
  let attempts = 0;
  await expect(retryOnPortRace(() => Promise.reject(new Error(`bad flag ${++attempts}`)))).rejects.toThrow(
    'bad flag 1',
  );
});
