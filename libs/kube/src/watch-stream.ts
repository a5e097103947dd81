import { ApiError, ConnectionError, type FailureStatus } from './errors.ts';
import type { KubeObject } from './objects.ts';

/** Several times the largest object that etcd stores. */
export const MAX_OBJECT_BYTES = 16 * 1024 * 1024;
const NEWLINE = 0x0a;
const EVENT_TYPES = new Set(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK']);

/** A bookmark's object holds nothing but its resource version. */
export interface WatchEvent<T extends KubeObject> {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';
  object: T;
}

/** Turns a watch's bytes into events. */
export interface EventSplitter<T extends KubeObject> {
  /** Only once `next` has returned undefined. */
  add(chunk: Buffer): void;
  /** Undefined until more bytes come. An error event, or bytes that make no sense, make it throw. */
  next(): WatchEvent<T> | undefined;
  readonly isInsideEvent: boolean;
}

/** Splits a watch in JSON, which has one event to a line. */
export class JsonEvents<T extends KubeObject> implements EventSplitter<T> {
  private chunk: Buffer = Buffer.alloc(0);
  private start = 0;
  private partial: Buffer[] = [];
  private partialBytes = 0;

  constructor(private readonly maxEventBytes = MAX_OBJECT_BYTES) {}

  add(chunk: Buffer): void {
    this.chunk = chunk;
    this.start = 0;
  }

  next(): WatchEvent<T> | undefined {
    const { chunk } = this;
    while (this.start < chunk.length) {
      const { start } = this;
      const end = chunk.indexOf(NEWLINE, start);
      this.start = end < 0 ? chunk.length : end + 1;
      const line = end < 0 ? this.keep(chunk.subarray(start)) : this.finish(chunk.subarray(start, end));
      if (line.trim()) return decodeEvent<T>(line);
    }
    return undefined;
  }

  get isInsideEvent(): boolean {
    return this.partialBytes > 0;
  }

  private keep(bytes: Buffer): '' {
    this.partial.push(bytes);
    this.partialBytes += bytes.length;
    if (this.partialBytes > this.maxEventBytes)
      throw new ConnectionError(`a watch event is larger than ${this.maxEventBytes} bytes`);
    return '';
  }

  private finish(tail: Buffer): string {
    if (this.partial.length === 0) return tail.toString();
    const line = Buffer.concat([...this.partial, tail]).toString();
    [this.partial, this.partialBytes] = [[], 0];
    return line;
  }
}

interface RawEvent {
  type?: string;
  object?: FailureStatus & { metadata?: { resourceVersion?: unknown } };
}

function decodeEvent<T extends KubeObject>(line: string): WatchEvent<T> {
  let event: RawEvent | null;
  try {
    event = JSON.parse(line) as RawEvent | null;
  } catch {
    throw new ConnectionError('the watch sent a line that is not JSON');
  }
  if (event?.type === 'ERROR') throw new ApiError(event.object?.code ?? 500, event.object ?? {});
  return checkedEvent(event);
}

export function checkedEvent<T extends KubeObject>(event: RawEvent | null): WatchEvent<T> {
  if (!EVENT_TYPES.has(event?.type ?? '') || typeof event?.object?.metadata?.resourceVersion !== 'string') {
    throw new ConnectionError('the watch sent something that is not an event');
  }
  return event as WatchEvent<T>;
}
