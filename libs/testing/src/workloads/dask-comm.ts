// The scheduler's side of Dask's RPC. It shares no code with the manager's client, so that each checks the other.
import { createServer, type Server, type Socket } from 'node:net';
import { decode, encode } from '@msgpack/msgpack';

const WORD = 8;
const HANDSHAKE = { compression: null, python: [3, 12, 0], 'pickle-protocol': 5 };

export interface DaskRequest {
  op: string;
  [argument: string]: unknown;
}

/** An answer that is no message: these bytes are written as they are, and the connection is closed. */
export class DaskRawAnswer {
  constructor(readonly bytes: Uint8Array) {}
}

export const DASK_HANG_UP: DaskRawAnswer = new DaskRawAnswer(new Uint8Array());

/** What the scheduler answers when a handler throws. */
export function daskError(text: string): object {
  return { status: 'uncaught-error', exception_text: text, traceback_text: '' };
}

/** `answer` gives the result of a request, or a promise of it. */
export function createCommServer(answer: (request: DaskRequest) => unknown): Server {
  // A request is still carried out if its sender has gone, as in Dask.
  return createServer({ noDelay: true }, (socket) => {
    socket.on('error', () => undefined);
    converse(socket, answer).catch(() => socket.destroy());
  });
}

async function converse(socket: Socket, answer: (request: DaskRequest) => unknown): Promise<void> {
  socket.write(framed(HANDSHAKE));
  let hasShakenHands = false;
  for await (const message of messagesOf(socket)) {
    if (!hasShakenHands) {
      if (!('pickle-protocol' in message && 'python' in message)) throw new Error('no handshake');
      hasShakenHands = true;
      continue;
    }
    if (!('op' in message) || typeof message.op !== 'string') throw new Error('no op');
    const result = await answer({ ...message, op: message.op });
    if (result instanceof DaskRawAnswer) {
      await new Promise<void>((resolve) => socket.end(result.bytes, resolve));
      return;
    }
    socket.write(framed(result));
  }
}

async function* messagesOf(socket: AsyncIterable<Buffer>): AsyncGenerator<object> {
  let pending = Buffer.alloc(0);
  const wordAt = (index: number): number => Number(pending.readBigUInt64LE(index * WORD));
  for await (const chunk of socket) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= WORD && pending.length >= WORD + wordAt(0)) {
      const start = (2 + wordAt(1)) * WORD;
      const message = decode(pending.subarray(start, start + wordAt(2)));
      pending = pending.subarray(WORD + wordAt(0));
      if (typeof message !== 'object' || message === null) throw new Error('not a map');
      yield message;
    }
  }
}

function framed(message: unknown): Buffer {
  const frame = encode(message, { ignoreUndefined: true });
  const header = Buffer.alloc(3 * WORD);
  for (const [index, value] of [2 * WORD + frame.length, 1, frame.length].entries())
    header.writeBigUInt64LE(BigInt(value), index * WORD);
  return Buffer.concat([header, frame]);
}
