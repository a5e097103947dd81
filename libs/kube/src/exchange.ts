import type { IncomingHttpHeaders } from 'node:http';
import type { Dispatcher } from 'undici';
import { ConnectionError } from './errors.ts';

export interface Head {
  code: number;
  headers: IncomingHttpHeaders;
}

/** One request and its answer. It follows no redirect, and never sends the request twice. */
export class Exchange implements Dispatcher.DispatchHandler {
  private controller?: Dispatcher.DispatchController;
  private received?: Head;
  private unread: Buffer[] = [];
  private unreadBytes = 0;
  private ended = false;
  private failure?: Error;
  private wake?: () => void;

  /** `beforeSend` runs once there is a connection, and stops the request by throwing. */
  constructor(
    private readonly maxBytes: number,
    private readonly beforeSend?: () => void,
  ) {}

  async head(): Promise<Head> {
    while (!this.received) await this.news();
    return this.received;
  }

  async text(): Promise<string> {
    while (!this.ended) await this.news();
    return this.take().toString('utf8');
  }

  /** What has come since the last call, or undefined after the end. */
  async read(): Promise<Buffer | undefined> {
    while (this.unread.length === 0 && !this.ended) await this.news();
    return this.unread.length > 0 ? this.take() : undefined;
  }

  /** Drops the connection, unless the answer is complete. Whoever waits gets the reason. */
  abort(reason: Error): void {
    if (this.ended || this.failure) return;
    this.failure = reason;
    this.controller?.abort(reason);
    this.wake?.();
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    try {
      if (this.failure) controller.abort(this.failure);
      else this.beforeSend?.();
    } catch (error) {
      this.abort(error as Error);
    }
  }

  onResponseStart(_: unknown, code: number, headers: IncomingHttpHeaders): void {
    if (code < 200) return;
    this.received = { code, headers };
    this.wake?.();
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    this.unreadBytes += chunk.length;
    if (this.unreadBytes > this.maxBytes)
      this.abort(new ConnectionError(`the answer is larger than ${this.maxBytes} bytes`));
    else this.unread.push(chunk);
    this.wake?.();
  }

  onResponseEnd(): void {
    this.ended = !this.failure;
    this.wake?.();
  }

  onResponseError(_: unknown, error: Error): void {
    // undici's SOCKS5 timeouts lack the `code` by which a network failure is known.
    this.failure ??= 'code' in error ? error : Object.assign(error, { code: 'UND_ERR' });
    this.wake?.();
  }

  private news(): Promise<void> {
    if (this.failure) return Promise.reject(this.failure);
    return new Promise((resolve) => (this.wake = resolve));
  }

  private take(): Buffer {
    const { unread } = this;
    this.unread = [];
    this.unreadBytes = 0;
    return unread.length === 1 && unread[0] ? unread[0] : Buffer.concat(unread);
  }
}
