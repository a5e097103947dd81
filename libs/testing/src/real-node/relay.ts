import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import type { CommandLine } from './isolation.ts';

/**
 * A port on the host's loopback that leads to the same port in the cluster's network, where the API server
 * listens. One kubeconfig therefore works on both sides, and the cluster still has no link to the outside.
 */
export class Relay {
  private readonly sockets = new Set<Socket>();
  private readonly server: Server;

  /** `connector` names a program whose input and output are a connection to that port inside. */
  constructor(connector: (port: number) => CommandLine) {
    this.server = createServer({ noDelay: true }, (socket) => {
      // It needs no watchdog: it ends with either side of its connection.
      const inside = spawn(...connector(this.port), { stdio: ['pipe', 'pipe', 'ignore'], detached: true });
      const drop = (): void => void socket.destroy();
      this.sockets.add(socket);
      socket.on('error', drop).on('close', () => {
        this.sockets.delete(socket);
        inside.kill('SIGKILL');
        inside.stdout.destroy();
      });
      inside.on('error', drop);
      socket.pipe(inside.stdin).on('error', drop);
      inside.stdout.pipe(socket);
    });
  }

  get port(): number {
    return (this.server.address() as AddressInfo).port;
  }

  async listen(): Promise<void> {
    // A boot that is abandoned may get here after `close`, and must not keep the process alive.
    await once(this.server.listen(0, '127.0.0.1').unref(), 'listening');
  }

  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }
}
