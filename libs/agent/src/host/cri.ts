import { Client, credentials, type MethodDefinition, type ServiceError } from '@grpc/grpc-js';
import { Deadline, messageOf } from '@tutti/kube';
import protobuf from 'protobufjs';
import type { HostFile } from './root.ts';

const CALL_MS = 30_000;
const CONTAINER_RUNNING = 1;

const CHANNEL_OPTIONS = {
  'grpc.max_receive_message_length': 16 * 2 ** 20,
  'grpc.enable_retries': 0,
  'grpc.enable_http_proxy': 0,
  'grpc.enable_channelz': 0,
  // A shared connection would make this call wait out the backoff of one that failed.
  'grpc.use_local_subchannel_pool': 1,
};

/** Only the fields that the agent uses, under their numbers in runtime.v1. Protobuf skips the others. */
const MESSAGES = protobuf.parse(`
  syntax = "proto3";
  message State { int32 state = 1; }
  message Filter { State state = 2; map<string, string> labels = 4; }
  message Container { string id = 1; }
  message ListContainersRequest { Filter filter = 1; }
  message ListContainersResponse { repeated Container containers = 1; }
  message StopContainerRequest { string id = 1; int64 graceSeconds = 2; }
  message StopContainerResponse {}
`).root;

function method<Request extends object, Response extends object>(
  name: string,
): MethodDefinition<Request, Response> {
  const request = MESSAGES.lookupType(`${name}Request`);
  const response = MESSAGES.lookupType(`${name}Response`);
  return {
    path: `/runtime.v1.RuntimeService/${name}`,
    originalName: name,
    requestStream: false,
    responseStream: false,
    requestSerialize: (value) => Buffer.from(request.encode(value).finish()),
    requestDeserialize: (bytes) => request.decode(bytes) as unknown as Request,
    responseSerialize: (value) => Buffer.from(response.encode(value).finish()),
    responseDeserialize: (bytes) => response.decode(bytes) as unknown as Response,
  };
}

export const RUNTIME_SERVICE = {
  ListContainers: method<
    { filter: { state: { state: number }; labels: Record<string, string> } },
    { containers: { id: string }[] }
  >('ListContainers'),
  StopContainer: method<{ id: string; graceSeconds: number }, object>('StopContainer'),
};

export interface ContainerName {
  namespace: string;
  pod: string;
  container: string;
}

/** A client for two calls of the Container Runtime Interface (CRI). */
export class ContainerRuntime {
  constructor(
    private readonly socket: HostFile,
    private readonly signal: AbortSignal,
  ) {}

  /** The ids of the running containers of this name. */
  async running({ namespace, pod, container }: ContainerName): Promise<string[]> {
    const labels = {
      'io.kubernetes.pod.namespace': namespace,
      'io.kubernetes.pod.name': pod,
      'io.kubernetes.container.name': container,
    };
    const filter = { state: { state: CONTAINER_RUNNING }, labels };
    const { containers } = await this.call(RUNTIME_SERVICE.ListContainers, { filter }, CALL_MS);
    return containers.map(({ id }) => id);
  }

  /** Returns once the container has ended. The runtime kills it after the grace period. */
  async stop(id: string, graceSeconds: number): Promise<void> {
    await this.call(RUNTIME_SERVICE.StopContainer, { id, graceSeconds }, graceSeconds * 1000 + CALL_MS);
  }

  private async call<Request, Response>(
    { path, originalName, requestSerialize, responseDeserialize }: MethodDefinition<Request, Response>,
    request: Request,
    ms: number,
  ): Promise<Response> {
    this.signal.throwIfAborted();
    const client = new Client(`unix:${this.socket.local}`, credentials.createInsecure(), CHANNEL_OPTIONS);
    const deadline = new Deadline(ms, () => new Error(`no answer within ${ms / 1000} s`), this.signal);
    try {
      return await new Promise<Response>((resolve, reject) => {
        const call = client.makeUnaryRequest(
          path,
          requestSerialize,
          responseDeserialize,
          request,
          (error, value) => (error ? reject(error) : resolve(value as Response)),
        );
        deadline.onAbort((reason) => {
          reject(reason);
          call.cancel();
        });
      });
    } catch (error) {
      this.signal.throwIfAborted();
      const reason = (error as Partial<ServiceError>).details || messageOf(error);
      const where = `the container runtime's socket ${this.socket.path}`;
      throw new Error(`${originalName ?? path} failed at ${where}: ${reason}`, { cause: error });
    } finally {
      deadline.release();
      client.close();
    }
  }
}
