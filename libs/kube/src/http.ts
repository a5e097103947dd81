import { type IncomingMessage, request as httpRequest } from 'node:http';
import { request as httpsRequest, type RequestOptions } from 'node:https';
import { ConnectionError } from './errors.ts';

/** Sends one request and resolves when the headers arrive. Follows no redirect. */
export function send(
  url: URL,
  { signal, ...options }: RequestOptions,
  body?: string,
): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, options, resolve);
    request.on('error', reject);
    // Node's own `signal` option adds a dozen listeners to each request.
    const abort = (): void => void request.destroy(new Error('aborted', { cause: signal?.reason }));
    signal?.addEventListener('abort', abort);
    request.on('close', () => signal?.removeEventListener('abort', abort));
    request.end(body);
  });
}

/** Reads a whole body as text, and gives up once it passes `maxBytes`. */
export function readBody(response: IncomingMessage, maxBytes: number): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    response.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) chunks.push(chunk);
      else response.destroy(new ConnectionError(`the answer is larger than ${maxBytes} bytes`));
    });
    response.on('error', reject);
    response.on('end', () => resolve(Buffer.concat(chunks).toString('utf8')));
  });
}
