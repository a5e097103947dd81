import type { Readable } from 'node:stream';
import { ConnectionError } from './errors.ts';
import { readChunks } from './http.ts';
import type { KubeObject } from './objects.ts';
import { MAX_OBJECT_BYTES } from './watch-stream.ts';

const QUOTE = 0x22;
const COMMA = 0x2c;
const BACKSLASH = 0x5c;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;
/** Inside the list's object and inside its `items`. */
const ITEMS_DEPTH = 2;
/** Up to here, reading a string byte by byte is quicker than a call to `indexOf`. */
const SHORT_STRING_BYTES = 32;

export interface ListMeta {
  resourceVersion: string;
  continue?: string;
}

/**
 * Turns a list's bytes into items as they come, so that only one is in memory at a time. A list that breaks off or
 * makes no sense ends it by throwing, possibly after some items.
 */
export async function decodeList(
  body: Readable,
  onItem: (item: KubeObject) => void,
  maxItemBytes = MAX_OBJECT_BYTES,
): Promise<ListMeta> {
  const splitter = new ListSplitter(maxItemBytes, (text) => {
    const item = parse(text) as Partial<KubeObject> | null;
    if (!item?.metadata) throw notAList();
    onItem(item as KubeObject);
  });
  await readChunks(body, (chunk) => splitter.write(chunk));
  const list = parse(splitter.end()) as { items?: unknown[] | null; metadata?: ListMeta } | null;
  if (!list?.metadata || list.items === undefined || list.items?.length) throw notAList();
  return list.metadata;
}

/**
 * Only finds where each item begins and ends. Every byte but the commas between items goes to `JSON.parse`, which
 * checks it, and is several times faster than a streaming parser in JavaScript.
 */
class ListSplitter {
  /** All but the items. Built-in kinds put `metadata` before them, and custom resources after. */
  private readonly envelope: Text;
  private readonly item: Text;
  private depth = 0;
  private inString = false;
  private escaped = false;
  private inItems = false;
  private hasItems = false;

  constructor(
    maxBytes: number,
    private readonly onItem: (text: string) => void,
  ) {
    this.envelope = new Text(maxBytes);
    this.item = new Text(maxBytes);
  }

  write(chunk: Buffer): void {
    let start = 0;
    for (let at = this.skipString(chunk, 0); at < chunk.length; at = this.skipString(chunk, at + 1)) {
      const byte = chunk[at];
      if (byte === QUOTE) {
        this.inString = true;
      } else if (byte === OPEN_BRACE || byte === OPEN_BRACKET) {
        if (++this.depth !== ITEMS_DEPTH || byte !== OPEN_BRACKET) continue;
        this.envelope.append(chunk, start, at + 1);
        start = at + 1;
        this.inItems = /"items"\s*:\s*\[$/.test(this.envelope.toString());
      } else if (byte === COMMA && this.inItems && this.depth === ITEMS_DEPTH) {
        this.hasItems = true;
        this.onItem(this.item.finish(chunk, start, at));
        start = at + 1;
      } else if (byte === CLOSE_BRACE || byte === CLOSE_BRACKET) {
        if (this.depth-- !== ITEMS_DEPTH || !this.inItems) continue;
        const last = this.item.finish(chunk, start, at);
        if (this.hasItems || last.trim()) this.onItem(last);
        start = at;
        this.inItems = false;
      }
    }
    (this.inItems ? this.item : this.envelope).append(chunk, start, chunk.length);
  }

  /** Returns the list with no items. */
  end(): string {
    if (this.depth > 0) throw new ConnectionError('the list broke off before its end');
    return this.envelope.toString();
  }

  /** Returns the first position from here that is outside a string, or the chunk's end. */
  private skipString(chunk: Buffer, from: number): number {
    if (!this.inString) return from;
    let at = this.escaped ? from + 1 : from;
    let plainBytes = 0;
    while (at < chunk.length && this.inString) {
      const byte = chunk[at++];
      if (byte === QUOTE) {
        this.inString = false;
      } else if (byte === BACKSLASH) {
        at++;
      } else if (++plainBytes % SHORT_STRING_BYTES === 0) {
        at = nearNextQuote(chunk, at);
      }
    }
    this.escaped = at > chunk.length;
    return at;
  }
}

/** Where the backslashes before the next quote, or before the chunk's end, begin. */
function nearNextQuote(chunk: Buffer, from: number): number {
  const quote = chunk.indexOf(QUOTE, from);
  let at = quote < 0 ? chunk.length : quote;
  while (at > from && chunk[at - 1] === BACKSLASH) at--;
  return at;
}

/** Gathers bytes in one buffer that is used again, and decodes them together, since a chunk may end inside a character. */
class Text {
  private bytes = Buffer.alloc(0);
  private length = 0;

  constructor(private readonly maxBytes: number) {}

  append(chunk: Buffer, start: number, end: number): void {
    const needed = this.length + end - start;
    if (needed > this.maxBytes)
      throw new ConnectionError(`an item of the list is larger than ${this.maxBytes} bytes`);
    if (needed > this.bytes.length)
      this.bytes = Buffer.concat([this.bytes], Math.min(2 * needed, this.maxBytes));
    this.length += chunk.copy(this.bytes, this.length, start, end);
  }

  /** Adds the last bytes, returns the text, and starts anew. */
  finish(chunk: Buffer, start: number, end: number): string {
    this.append(chunk, start, end);
    const text = this.toString();
    this.length = 0;
    return text;
  }

  toString(): string {
    return this.bytes.toString('utf8', 0, this.length);
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw notAList();
  }
}

function notAList(): Error {
  return new ConnectionError('the answer is not a list in JSON: is it from an API server?');
}
