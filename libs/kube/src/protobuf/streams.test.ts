import { Readable } from 'node:stream';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { PbfWriter } from 'pbf';
import { ConnectionError } from '../errors.ts';
import { Decoder } from './decode.ts';
import { encodePod } from './encode.ts';
import { MAGIC } from './messages.ts';
import { podReader } from './pods.ts';
import { decodeProtobufList, ProtobufEvents } from './streams.ts';

function field(number, ...parts) {
  const writer = new PbfWriter();
  writer.writeBytesField(number, Buffer.concat(parts.map((part) => Buffer.from(part))));
  return Buffer.from(writer.finish());
}

function listOf(pods) {
  const items = pods.map(encodePod).map((bytes) => {
    const { start, end } = new Decoder(bytes).unwrap({ start: 0, end: bytes.length });
    return field(2, bytes.subarray(start, end));
  });
  return Buffer.concat([MAGIC, field(1, field(2, 'PodList')), field(2, field(1, field(2, '7')), ...items)]);
}

function eventOf(pod, type = 'ADDED') {
  const frame = Buffer.concat([Buffer.alloc(4), field(1, type), field(2, field(1, encodePod(pod)))]);
  frame.writeUInt32BE(frame.length - 4);
  return frame;
}

const podNamed = (name) => ({ apiVersion: 'v1', kind: 'Pod', metadata: { name, resourceVersion: '1' } });
const somePods = fc.array(
  fc.string({ unit: 'grapheme', minLength: 1, maxLength: 99, size: 'max' }).map(podNamed),
);

function cut(bytes, cuts) {
  const offsets = [0, ...cuts.map((at) => at % (bytes.length + 1)).sort((a, b) => a - b)];
  return offsets.map((start, index) => Buffer.from(bytes.subarray(start, offsets[index + 1])));
}

async function readList(chunks) {
  const items = [];
  const metadata = await decodeProtobufList(
    Readable.from(chunks),
    podReader(),
    (pod) => items.push(pod),
    () => undefined,
  );
  return { metadata, items };
}

function readEvents(chunks) {
  const [splitter, pods] = [new ProtobufEvents(podReader()), []];
  for (const chunk of chunks) {
    splitter.add(chunk);
    for (let event = splitter.next(); event; event = splitter.next()) pods.push(event.object);
  }
  return { pods, isInsideEvent: splitter.isInsideEvent };
}

test('lists and watches survive being cut into chunks anywhere', async () => {
  const property = fc.asyncProperty(
    somePods,
    fc.array(fc.nat(), { maxLength: 60, size: 'max' }),
    async (pods, cuts) => {
      expect(await readList(cut(listOf(pods), cuts))).toEqual({
        metadata: { resourceVersion: '7' },
        items: pods,
      });
      expect(readEvents(cut(Buffer.concat(pods.map((pod) => eventOf(pod))), cuts))).toEqual({
        pods,
        isInsideEvent: false,
      });
    },
  );
  await fc.assert(property, { seed: 1 });
});

test('a list or an event that breaks off at any byte is not taken for whole', async () => {
  const [list, event] = [listOf([podNamed('a'), podNamed('b'.repeat(130))]), eventOf(podNamed('a'))];
  for (let end = 0; end < list.length; end++)
    await expect(readList([list.subarray(0, end)])).rejects.toThrow('broke off');
  for (let end = 1; end < event.length; end++)
    expect(readEvents([event.subarray(0, end)])).toEqual({ pods: [], isInsideEvent: true });
});

test('a bookmark has its version, and is not shown to the reader of pods', () => {
  const splitter = new ProtobufEvents(() => podNamed('read'));
  const object = { apiVersion: 'v1', kind: 'Pod', metadata: { resourceVersion: '9' } };
  splitter.add(eventOf(object, 'BOOKMARK'));
  expect(splitter.next()).toEqual({ type: 'BOOKMARK', object });
});

test('other bytes than protobuf, and objects of any claimed size, are refused', async () => {
  await expect(readList([Buffer.from('<html>')])).rejects.toThrow('not valid protobuf');
  expect(() => readEvents([Buffer.from('<html>')])).toThrow('a watch event is larger than');
  const overlong = eventOf(podNamed('a'));
  overlong[overlong.length - 2] = 9;
  expect(() => readEvents([overlong])).toThrow(ConnectionError);
});
