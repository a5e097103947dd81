import type { Readable } from 'node:stream';
import { PbfReader } from 'pbf';
import { ApiError, ConnectionError } from '../errors.ts';
import { readChunks } from '../http.ts';
import type { ListMeta } from '../list-stream.ts';
import type { KubeObject } from '../objects.ts';
import { checkedEvent, type EventSplitter, MAX_OBJECT_BYTES, type WatchEvent } from '../watch-stream.ts';
import { Decoder, notProtobuf, type Span } from './decode.ts';
import { ENVELOPE_CONTENT, LENGTH_DELIMITED, MAGIC, messageNamed } from './messages.ts';
import type { PodReader } from './pods.ts';

const [LIST_METADATA, LIST_ITEM] = [1, 2];
const [EVENT_TYPE, EVENT_OBJECT, EXTENSION_RAW] = [1, 2, 1];
const FRAME_HEADER_BYTES = 4;
const NO_BYTES = Buffer.alloc(0);

/** The bytes of a stream that have come and are not yet used. Large objects gather in one buffer that is used again. */
class Unread {
  bytes: Buffer = NO_BYTES;
  start = 0;
  end = 0;
  private own = NO_BYTES;

  get length(): number {
    return this.end - this.start;
  }

  /** A field begins with two varints, its tag and its length. Each ends with a byte below 0x80. */
  get hasFieldHeader(): boolean {
    let ends = 0;
    for (let at = this.start; at < this.end && ends < 2; at++) if ((this.bytes[at] ?? 0) < 0x80) ends++;
    return ends === 2;
  }

  add(chunk: Buffer): void {
    const { bytes, start, end, length } = this;
    if (length === 0) {
      [this.bytes, this.start, this.end] = [chunk, 0, chunk.length];
      return;
    }
    const needed = length + chunk.length;
    if (needed > this.own.length) this.own = Buffer.allocUnsafeSlow(2 * needed);
    if (bytes !== this.own || start > 0) bytes.copy(this.own, 0, start, end);
    chunk.copy(this.own, length);
    [this.bytes, this.start, this.end] = [this.own, 0, needed];
  }

  /** Takes `size` bytes after a header, if they have all come. */
  take(headerBytes: number, size: number, what: string): Span | undefined {
    if (size > MAX_OBJECT_BYTES)
      throw new ConnectionError(`${what} is larger than ${MAX_OBJECT_BYTES} bytes`);
    if (this.length < headerBytes + size) return undefined;
    const start = this.start + headerBytes;
    this.start = start + size;
    return { start, end: this.start };
  }
}

/** Like `decodeList`, for a PodList in protobuf. Its metadata comes before its items. */
export async function decodeProtobufList(
  body: Readable,
  read: PodReader,
  onItem: (item: KubeObject) => void,
  onMetadata: (list: ListMeta) => void,
): Promise<ListMeta> {
  const unread = new Unread();
  let metadata: ListMeta | undefined;
  let hasMagic = false;
  /** The bytes of the list that are still to come. Undefined until the envelope has got to it. */
  let left: number | undefined;
  await readChunks(body, (chunk) => {
    if (left === 0) return;
    unread.add(chunk);
    if (!hasMagic) {
      const magic = unread.take(0, MAGIC.length, 'the list');
      if (!magic) return;
      if (MAGIC.compare(unread.bytes, magic.start, magic.end) !== 0) throw notProtobuf();
      hasMagic = true;
    }
    const decoder = new Decoder(unread.bytes);
    const headers = new PbfReader(unread.bytes);
    while (left !== 0 && unread.hasFieldHeader) {
      headers.pos = unread.start;
      const tag = headers.readVarint();
      const size = headers.readVarint();
      if ((tag & 7) !== LENGTH_DELIMITED) throw notProtobuf();
      const [number, headerBytes] = [tag >>> 3, headers.pos - unread.start];
      if (left === undefined && number === ENVELOPE_CONTENT) {
        [left, unread.start] = [size, headers.pos];
        continue;
      }
      const span = unread.take(headerBytes, size, 'an item of the list');
      if (!span) break;
      if (left === undefined) continue;
      left -= headerBytes + size;
      if (number === LIST_METADATA) {
        metadata = new Decoder(unread.bytes, 'skip').decode(
          messageNamed('ListMeta'),
          span,
        ) as unknown as ListMeta;
        onMetadata(metadata);
      } else if (number === LIST_ITEM) {
        if (!metadata) throw notProtobuf();
        onItem(read(decoder, span));
      }
    }
  });
  if (left !== 0 || !metadata) throw new ConnectionError('the list broke off before its end');
  return metadata;
}

/** Splits a watch of pods in protobuf, in which each event follows its length. */
export class ProtobufEvents<T extends KubeObject> implements EventSplitter<T> {
  private readonly unread = new Unread();

  constructor(private readonly read: PodReader) {}

  add(chunk: Buffer): void {
    this.unread.add(chunk);
  }

  next(): WatchEvent<T> | undefined {
    const { unread } = this;
    if (unread.length < FRAME_HEADER_BYTES) return undefined;
    const { bytes } = unread;
    const frame = unread.take(FRAME_HEADER_BYTES, bytes.readUInt32BE(unread.start), 'a watch event');
    if (!frame) return undefined;
    const decoder = new Decoder(bytes);
    const type = decoder.text(decoder.find(EVENT_TYPE, frame));
    const object = decoder.unwrap(decoder.find(EXTENSION_RAW, decoder.find(EVENT_OBJECT, frame)));
    if (type === 'ERROR') {
      const status = new Decoder(bytes, 'skip').decode(messageNamed('Status'), object);
      throw new ApiError((status.code as number | undefined) ?? 500, status);
    }
    if (type !== 'BOOKMARK') return checkedEvent({ type, object: this.read(decoder, object) });
    const metadata = decoder.decode(messageNamed('ObjectMeta'), decoder.find(1, object));
    const bookmark = { apiVersion: 'v1', kind: 'Pod', metadata };
    return checkedEvent({ type, object: bookmark });
  }

  get isInsideEvent(): boolean {
    return this.unread.length > 0;
  }
}
