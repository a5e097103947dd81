import type { Pod } from '@tutti/kube';
import { PodCaller, PodCallError, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import * as z from 'zod';
import { framed, FramingError, messagesOf } from './framing.ts';

/** A call that changes workers lasts until their data has been copied. */
const WRITE_TIMEOUT_MS = 10 * 60_000;

/** Dask compares the Python versions only to warn of a difference between a client and its workers. */
const HANDSHAKE = { compression: null, python: [3, 12, 0], 'pickle-protocol': 4 };
const handshake = z.object({ 'pickle-protocol': z.number() });
const failure = z.object({ status: z.enum(['uncaught-error', 'relay-error']) });

/** Where a scheduler's RPC is served, in a pod that the cluster owns. */
export interface SchedulerEndpoint {
  /** The scheduler's pod, or with `relay` the pod that passes calls on to it. */
  pod: Pod;
  port: number;
  relay?: { token: string; tls: boolean };
}

/** Sends one request, and returns the answer if it fits the schema. */
export type Call = <T>(request: { op: string } & Record<string, unknown>, answer: z.ZodType<T>) => Promise<T>;

type Context = Pick<ReconcileContext, 'signal' | 'yieldDuring'>;

/** The port took the connection, and gave no greeting. */
export class NoHandshake extends Problem {}

/** The scheduler answered, but with an error or with something that cannot be used. */
export const SCHEDULER_ERROR = 'SchedulerError';

/** Connections to a scheduler's RPC. Each failure is a `Problem`, whose message repeats nothing of the answer. */
@injectable()
export class SchedulerRpc {
  constructor(@inject(PodCaller) private readonly caller: PodCaller) {}

  /** `talk` makes its calls one after another. One that `writes` may have worked even if it throws. */
  async connect<T>(
    context: Context,
    { pod, port, relay }: SchedulerEndpoint,
    talk: (call: Call) => Promise<T>,
    { writes = false } = {},
  ): Promise<T> {
    const subject = `${relay ? 'Relay' : 'Scheduler'} pod ${pod.metadata.name}`;
    const options = { port, tls: relay?.tls, writes, timeoutMs: writes ? WRITE_TIMEOUT_MS : undefined };
    let isGreeted = false as boolean;
    try {
      return await this.caller.converse(context, pod, options, async (socket) => {
        const messages = messagesOf(socket);
        const exchange = async (request: object, name: string): Promise<unknown> => {
          socket.write(framed(request));
          const { done, value } = await messages.next().catch((error: unknown) => {
            if (!(error instanceof FramingError)) throw error;
            const Kind = isGreeted ? Problem : NoHandshake;
            throw new Kind(SCHEDULER_ERROR, `${subject} answered ${name} with ${error.message}`);
          });
          if (done) throw new Error('the connection was closed');
          return value;
        };
        const call: Call = async (request, answer) =>
          checked(await exchange(request, request.op), answer, subject, request.op);
        const greeting = { ...HANDSHAKE, ...(relay && { token: relay.token }) };
        checked(await exchange(greeting, 'the handshake'), handshake, subject, 'the handshake');
        isGreeted = true;
        return talk(call);
      });
    } catch (error) {
      if (!(error instanceof PodCallError)) throw error;
      const Kind = !isGreeted && error.wasClosed ? NoHandshake : Problem;
      throw new Kind(
        'SchedulerUnreachable',
        `${subject} does not answer (${error.message}). It may be overloaded, or a network policy or ` +
          'service mesh may keep the manager from that port',
      );
    }
  }

  /** Whether the port is behind TLS, which a configuration file may have switched on. */
  speaksTls(context: Context, { pod, port }: SchedulerEndpoint): Promise<boolean> {
    return this.caller
      .converse(context, pod, { port, tls: true }, () => Promise.resolve(true))
      .catch((error: unknown) => {
        if (!(error instanceof PodCallError)) throw error;
        return error.wasSecured;
      });
  }
}

function checked<T>(answer: unknown, schema: z.ZodType<T>, subject: string, op: string): T {
  const status = failure.safeParse(answer).data?.status;
  if (status === 'relay-error')
    throw new Problem(
      'SchedulerUnreachable',
      `${subject} gets no answer from the scheduler. Its log says why`,
    );
  if (status) {
    const message = `${subject} answered ${op} with an error. The scheduler's log says why; its blocked-handlers may list that operation`;
    throw new Problem(SCHEDULER_ERROR, message);
  }
  const parsed = schema.safeParse(answer);
  if (parsed.success) return parsed.data;
  throw new Problem(SCHEDULER_ERROR, `${subject} answered ${op} with something that Dask would not`);
}
