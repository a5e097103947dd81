import { type ClientRequest, type IncomingMessage, request as httpRequest } from 'node:http';
import { request as httpsRequest, type RequestOptions } from 'node:https';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { TLSSocket } from 'node:tls';
import { ConnectionError } from './errors.ts';
import type { Deadline } from './waiting.ts';

/** A server that is switched off refuses nothing, and must not cost a watch its whole deadline. */
const CONNECT_TIMEOUT_MS = 10_000;

export interface HttpRequest extends Omit<RequestOptions, 'signal'> {
  body?: string | Buffer;
  /** Runs once there is a connection, and stops the request by throwing. */
  beforeSend?: () => void;
}

/**
 * Sends one request, never twice, and resolves when the headers arrive. Follows no redirect.
 * The deadline also ends the reading of the response's body.
 */
export function send(options: HttpRequest, deadline: Deadline): Promise<IncomingMessage> {
  const { protocol, beforeSend } = options;
  // With a body of text, Node would encode the headers' bytes as UTF-8 once more.
  const body = typeof options.body === 'string' ? Buffer.from(options.body) : options.body;
  return new Promise((resolve, reject) => {
    if (deadline.reason) throw deadline.reason;
    let response: IncomingMessage | undefined;
    const request = (protocol === 'https:' ? httpsRequest : httpRequest)(options, (received) => {
      response = received;
      resolve(received);
    });
    const abort = (reason: Error): void => {
      reject(reason);
      (response ?? request).destroy(reason);
    };
    deadline.onAbort(abort);
    request.on('error', (error) => reject(withCode(error)));
    // Node would send a DELETE's body with no length.
    if (body !== undefined) request.setHeader('content-length', body.length);
    onceConnected(
      request,
      () => {
        try {
          beforeSend?.();
          request.end(body);
        } catch (error) {
          abort(error as Error);
        }
      },
      abort,
    );
  });
}

function onceConnected(request: ClientRequest, connected: () => void, fail: (reason: Error) => void): void {
  if (request.reusedSocket) {
    request.on('socket', connected);
    return;
  }
  const message = `no connection within ${CONNECT_TIMEOUT_MS / 1000} s`;
  const timer = setTimeout(
    () => fail(Object.assign(new Error(message), { code: 'ETIMEDOUT' })),
    CONNECT_TIMEOUT_MS,
  ).unref();
  const done = (): void => {
    clearTimeout(timer);
    connected();
  };
  request.on('close', () => clearTimeout(timer));
  request.on('socket', (socket: Socket) => {
    if (request.reusedSocket) done();
    else if (socket instanceof TLSSocket) socket.once('secureConnect', done);
    else if (socket.connecting) socket.once('connect', done);
    else done();
  });
}

/** Callers know a network failure by its `code`, which the proxy libraries' errors lack. */
function withCode(error: Error): Error {
  return 'code' in error ? error : Object.assign(new Error(error.message), { code: 'EPROXY' });
}

/** Reads a whole body as text, and gives up once it passes `maxBytes`. */
export async function readBody(response: Readable, maxBytes: number): Promise<string> {
  return (await readBytes(response, maxBytes)).toString();
}

export function readBytes(response: Readable, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    response.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) chunks.push(chunk);
      else response.destroy(new ConnectionError(`the answer is larger than ${maxBytes} bytes`));
    });
    response.on('error', reject);
    response.on('end', () => resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)));
  });
}

/** Hands over each chunk of a body at once, for much less CPU time than `for await`. A throw ends the reading. */
export function readChunks(body: Readable, onChunk: (chunk: Buffer) => void): Promise<void> {
  body.on('data', (chunk: Buffer) => {
    try {
      if (!body.destroyed) onChunk(chunk);
    } catch (error) {
      body.destroy(error as Error);
    }
  });
  return finished(body);
}
