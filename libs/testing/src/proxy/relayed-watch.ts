import type { IncomingMessage, ServerResponse } from 'node:http';
import type { ProxiedRequest } from './matching.ts';

/** Passes a watch's bytes on, and its end after them, unless it is held or silenced. */
export class RelayedWatch {
  private backlog: (() => void)[] = [];
  private silent = false;

  constructor(
    readonly request: ProxiedRequest,
    upstream: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly isHeld: () => boolean,
  ) {
    upstream.on('data', (chunk: Buffer) => this.relay(() => response.write(chunk)));
    upstream.on('end', () => this.relay(() => response.end()));
    upstream.on('error', () => this.relay(() => response.destroy()));
  }

  flush(): void {
    if (this.isHeld()) return;
    for (const step of this.backlog.splice(0)) step();
  }

  silence(): void {
    this.silent = true;
    this.backlog = [];
  }

  cut(): void {
    this.response.destroy();
  }

  private relay(step: () => void): void {
    if (this.silent) return;
    this.backlog.push(step);
    this.flush();
  }
}
