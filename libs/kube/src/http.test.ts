import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, createServer as createTcpServer } from 'node:net';
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { type HttpRequest, readBody, send } from './http.ts';
import { Deadline } from './waiting.ts';

let seen: string[];
let deadline: Deadline;
const server = createServer((request, response) => {
  seen.push(request.url!);
  if (request.url === '/cut') response.write('a start', () => response.destroy());
  else request.pipe(response);
});
const newDeadline = () => new Deadline(60_000, () => new Error('late'));

beforeEach(async () => {
  [seen, deadline] = [[], newDeadline()];
  await once(server.listen(0, '127.0.0.1'), 'listening');
});
afterEach(() => {
  deadline.release();
  server.close().closeAllConnections();
});

const call = (options: HttpRequest) =>
  send(
    { hostname: '127.0.0.1', port: (server.address() as AddressInfo).port, agent: false, ...options },
    deadline,
  );

test('a DELETE carries its body, and an answer may be as large as the limit but no larger', async () => {
  expect(await readBody(await call({ method: 'DELETE', body: 'éé' }), 4)).toBe('éé');
  await expect(readBody(await call({ method: 'POST', body: 'abcde' }), 4)).rejects.toThrow(
    'larger than 4 bytes',
  );
});

test('an answer that is cut short is an error', async () => {
  await expect(call({ path: '/cut' }).then((response) => readBody(response, 100))).rejects.toHaveProperty(
    'code',
    'ECONNRESET',
  );
});

test('an abort ends the reading, even of an answer that has come whole', async () => {
  const response = await call({ method: 'POST', body: 'abc' });
  const body = readBody(response, 100);
  deadline.abort(new Error('enough'));
  await expect(body).rejects.toThrow('enough');
});

test('a request that is refused or given up while it connects is not sent', async () => {
  const beforeSend = () => {
    throw new Error('deposed');
  };
  await expect(call({ path: '/refused', beforeSend })).rejects.toThrow('deposed');
  const abandoned = call({ path: '/abandoned' });
  deadline.abort(new Error('enough'));
  await expect(abandoned).rejects.toThrow('enough');
  await expect(call({ path: '/late' })).rejects.toThrow('enough');
  deadline = newDeadline();
  await readBody(await call({ path: '/sent' }), 100);
  expect(seen).toEqual(['/sent']);
});

test('a connection that does not come about is given up after 10 s, and a slow answer is not', async () => {
  const silent = createTcpServer((socket) => socket.resume());
  await once(silent.listen(0, '127.0.0.1'), 'listening');
  jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate'] });
  try {
    const slow = await call({ method: 'POST', body: 'abc' });
    const unconnected = call({ protocol: 'https:', port: (silent.address() as AddressInfo).port });
    await once(silent, 'connection');
    jest.advanceTimersByTime(10_000);
    await expect(unconnected).rejects.toMatchObject({ code: 'ETIMEDOUT' });
    expect(await readBody(slow, 100)).toBe('abc');
  } finally {
    jest.useRealTimers();
    silent.close();
  }
});
