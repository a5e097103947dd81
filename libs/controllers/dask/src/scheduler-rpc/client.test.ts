import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { Pod } from '@tutti/kube';
import { PodCaller } from '@tutti/runtime';
import { SchedulerRpc } from './client.ts';
import { framed } from './framing.ts';
import { listWorkers, retireWorkers } from './operations.ts';

const HOST = '127.0.0.1';
const pod = { metadata: { name: 'scheduler' }, status: { podIP: HOST } } as Pod;
const context = { signal: new AbortController().signal };
const greeting = framed({ 'pickle-protocol': 5 });
const answers = (value: unknown) => (socket: Socket) =>
  socket.write(Buffer.concat([greeting, framed(value)]));

async function against(
  serve: (socket: Socket) => unknown,
  check: (port: number) => Promise<void>,
): Promise<void> {
  const server = createServer((socket) => void serve(socket.on('error', () => undefined).resume())).listen(
    0,
    HOST,
  );
  await once(server, 'listening');
  await check((server.address() as AddressInfo).port).finally(() => server.close());
}

test.each<[string, (socket: Socket) => unknown, string]>([
  ['an error', answers({ status: 'uncaught-error', exception_text: 'private' }), 'SchedulerError'],
  ['nil', answers(null), 'SchedulerError'],
  ['text', answers('private'), 'SchedulerError'],
  ['a null list of workers', answers({ workers: null }), 'SchedulerError'],
  ['HTTP', (socket) => socket.write('HTTP/1.1 400 private\r\n\r\n'), 'SchedulerError'],
  ['another greeting', (socket) => socket.write(framed('private')), 'SchedulerError'],
  ['a relay that gets no answer', answers({ status: 'relay-error' }), 'SchedulerUnreachable'],
  [
    'half an answer',
    (socket) => socket.end(Buffer.concat([greeting, framed({}).subarray(0, -1)])),
    'SchedulerUnreachable',
  ],
  ['a closed connection', (socket) => socket.destroy(), 'SchedulerUnreachable'],
])('%s is a problem, and never an empty list', (_, serve, reason) =>
  against(serve, async (port) => {
    const rpc = new SchedulerRpc(new PodCaller({ assertLeading: () => undefined }));
    const problem = { reason, message: expect.not.stringContaining('private') };
    await expect(rpc.connect(context, { pod, port }, listWorkers)).rejects.toMatchObject(problem);
    await expect(
      rpc.connect(context, { pod, port }, (call) => retireWorkers(call, ['tcp://a:1'])),
    ).rejects.toMatchObject(problem);
    expect(await rpc.speaksTls(context, { pod, port })).toBe(false);
  }),
);

test('a manager that no longer leads may ask, but not write', () =>
  against(answers({ workers: {} }), async (port) => {
    const assertLeading = () => {
      throw new Error('not leading');
    };
    const rpc = new SchedulerRpc(new PodCaller({ assertLeading }));
    expect(await rpc.connect(context, { pod, port }, listWorkers)).toEqual([]);
    await expect(rpc.connect(context, { pod, port }, listWorkers, { writes: true })).rejects.toThrow(
      'not leading',
    );
  }));
