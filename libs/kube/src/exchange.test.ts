import { expect, test } from '@jest/globals';
import { ConnectionError } from './errors.ts';
import { Exchange } from './exchange.ts';

function started(maxBytes) {
  const exchange = new Exchange(maxBytes);
  const aborts = [];
  exchange.onRequestStart({ abort: (reason) => aborts.push(reason) });
  const receive = (...texts) => texts.forEach((text) => exchange.onResponseData(null, Buffer.from(text)));
  return { exchange, aborts, receive };
}

test('an answer past the limit drops the connection, even if its end has come too', async () => {
  const { exchange, aborts, receive } = started(4);
  receive('abc', 'de');
  exchange.onResponseEnd();
  await expect(exchange.text()).rejects.toThrow('larger than 4 bytes');
  expect(aborts).toEqual([expect.any(ConnectionError)]);
});

test('a stream is limited only in what is unread, and what came before a failure is not lost', async () => {
  const { exchange, receive } = started(4);
  receive('ab', 'cd');
  expect(String(await exchange.read())).toBe('abcd');
  receive('efgh');
  exchange.onResponseError(null, new Error('cut'));
  expect(String(await exchange.read())).toBe('efgh');
  await expect(exchange.read()).rejects.toThrow('cut');
});

test('a request that was given up while it waited for a connection is not sent', async () => {
  const exchange = new Exchange(4);
  const reason = new Error('too late');
  exchange.abort(reason);
  await expect(exchange.head()).rejects.toBe(reason);
  const aborts = [];
  exchange.onRequestStart({ abort: (cause) => aborts.push(cause) });
  expect(aborts).toEqual([reason]);
});

test('every failure of the connection has a code, and keeps its own', async () => {
  const failing = (error) => {
    const { exchange } = started(4);
    exchange.onResponseError(null, error);
    return expect(exchange.head()).rejects;
  };
  await failing(new Error('SOCKS5 connection timeout')).toHaveProperty('code');
  await failing(Object.assign(new Error('cut'), { code: 'EPIPE' })).toHaveProperty('code', 'EPIPE');
});
