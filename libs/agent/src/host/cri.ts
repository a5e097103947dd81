import { connect, type IncomingHttpHeaders } from 'node:http2';
import { createConnection } from 'node:net';
import { abortable, Deadline, messageOf } from '@tutti/kube';
import { encodeFields, type Field, valuesOf } from './protobuf.ts';
import type { HostFile } from './root.ts';

const CALL_MS = 30_000;
const MAX_ANSWER_BYTES = 16 * 2 ** 20;
/** A flag for compression, and the length. */
const FRAME_HEADER_BYTES = 5;
const CONTAINER_RUNNING = 1;

export interface ContainerName {
  namespace: string;
  pod: string;
  container: string;
}

/** Two calls of the Container Runtime Interface, runtime.v1, as gRPC over its socket. */
export class ContainerRuntime {
  constructor(
    private readonly socket: HostFile,
    private readonly signal: AbortSignal,
  ) {}

  /** The ids of the running containers of this name. */
  async running({ namespace, pod, container }: ContainerName): Promise<string[]> {
    const label = (key: string, value: string): Field => [
      4,
      [
        [1, `io.kubernetes.${key}`],
        [2, value],
      ],
    ];
    const state: Field = [2, [[1, CONTAINER_RUNNING]]];
    const filter = [
      state,
      label('pod.namespace', namespace),
      label('pod.name', pod),
      label('container.name', container),
    ];
    const answer = await this.call('ListContainers', [[1, filter]], CALL_MS);
    return valuesOf(answer, 1).flatMap((each) => valuesOf(each, 1).map(String));
  }

  /** Returns once the container has ended. The runtime kills it after the grace period. */
  async stop(id: string, graceSeconds: number): Promise<void> {
    const request: Field[] = [
      [1, id],
      [2, graceSeconds],
    ];
    await this.call('StopContainer', request, graceSeconds * 1000 + CALL_MS);
  }

  private async call(method: string, request: readonly Field[], ms: number): Promise<Buffer> {
    const deadline = new Deadline(ms, () => new Error(`no answer within ${ms / 1000} s`), this.signal);
    const session = connect('http://localhost', {
      createConnection: () => createConnection(this.socket.local),
    });
    const answer = new Promise<Buffer>((resolve, reject) => {
      session.on('error', reject);
      const stream = session.request({
        ':method': 'POST',
        ':path': `/runtime.v1.RuntimeService/${method}`,
        'content-type': 'application/grpc',
        te: 'trailers',
      });
      const chunks: Buffer[] = [];
      let size = 0;
      // An error comes in the headers, with no trailers.
      let status: IncomingHttpHeaders = {};
      for (const event of ['response', 'trailers'])
        stream.on(event, (headers: IncomingHttpHeaders) => (status = headers));
      stream.on('data', (chunk: Buffer) => {
        size += chunk.length;
        if (size > MAX_ANSWER_BYTES) reject(new Error(`the answer is larger than ${MAX_ANSWER_BYTES} bytes`));
        else chunks.push(chunk);
      });
      stream.on('error', (error: Error) => reject((error.cause as Error | undefined) ?? error));
      stream.on('close', () => {
        if (status['grpc-status'] === '0') resolve(Buffer.concat(chunks).subarray(FRAME_HEADER_BYTES));
        else reject(new Error(String(status['grpc-message'] ?? 'the call ended without a result')));
      });
      stream.end(framed(encodeFields(request)));
    });
    try {
      return await abortable(answer, deadline.signal);
    } catch (error) {
      this.signal.throwIfAborted();
      throw new Error(
        `${method} failed at the container runtime's socket ${this.socket.path}: ${messageOf(error)}`,
        {
          cause: error,
        },
      );
    } finally {
      deadline.release();
      session.destroy();
    }
  }
}

export function framed(message: Buffer): Buffer {
  const header = Buffer.alloc(FRAME_HEADER_BYTES);
  header.writeUInt32BE(message.length, 1);
  return Buffer.concat([header, message]);
}
