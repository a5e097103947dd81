import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

export interface SlowLink {
  server: string;
  close(): void;
}

/** Relays bytes to the API server and back, each way half a round trip late. It suits HTTP/1.1 and HTTP/2 alike. */
export async function startSlowLink(server: string, roundTripMs: number): Promise<SlowLink> {
  const { hostname: host, port } = new URL(server);
  const forward = (from: Socket, to: Socket): void => {
    from.on('data', (chunk) => setTimeout(() => to.write(chunk), roundTripMs / 2));
    from.on('close', () => setTimeout(() => to.destroy(), roundTripMs / 2));
    // A reset is followed by `close`.
    from.on('error', () => undefined);
  };
  const relay = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host, port: Number(port), noDelay: true });
    forward(client, upstream);
    forward(upstream, client);
  });
  await once(relay.listen(0, host), 'listening');
  return { server: `https://${host}:${(relay.address() as AddressInfo).port}`, close: () => relay.close() };
}
