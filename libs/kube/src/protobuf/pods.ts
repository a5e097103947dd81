import { type Pod, Pods } from '../builtin.ts';
import type { KubeObject } from '../objects.ts';
import type { Resource } from '../resource.ts';
import { Decoder, type Span } from './decode.ts';
import { type FieldMask, maskedMessage, type Message, messageNamed } from './messages.ts';

const [METADATA, SPEC, STATUS] = [1, 2, 3];

/**
 * Spares the decoding of what a reader of many objects does not need. It is a hint: an object may always come whole,
 * and does so in JSON. `managedFields` are left out of all.
 */
export interface Projection<T extends KubeObject = KubeObject> {
  /** Reading only the object's metadata costs least. Do not keep the object. */
  needsWhole(this: void, object: T): boolean;
  /** What is needed of the other objects, besides their metadata. `isPartial` tells them apart. */
  fields: FieldMask<Omit<T, keyof KubeObject>>;
}

class PartialPod {
  readonly apiVersion = 'v1';
  readonly kind = 'Pod';

  constructor(
    readonly metadata: unknown,
    readonly spec: unknown,
    readonly status: unknown,
  ) {}
}

/** Whether a projection has left parts of the object out. */
export function isPartial(object: KubeObject): boolean {
  return object instanceof PartialPod;
}

export function isPods({ group, version, plural }: Resource): boolean {
  return group === Pods.group && version === Pods.version && plural === Pods.plural;
}

export type PodReader = (decoder: Decoder, pod: Span) => KubeObject;

/** A message with all that the named one has, but for `managedFields`. */
function leanMetadata(): Message {
  const names = messageNamed('ObjectMeta').fields.map(({ name }) => [name, name !== 'managedFields']);
  return (lean ??= maskedMessage('ObjectMeta', Object.fromEntries(names) as object));
}
let lean: Message | undefined;

/** Reads the answer to a request for metadata alone. */
export function decodeMetadata(bytes: Buffer): KubeObject {
  const decoder = new Decoder(bytes, 'skip');
  const object = decoder.unwrap({ start: 0, end: bytes.length });
  const metadata = decoder.decode(leanMetadata(), decoder.find(METADATA, object));
  return { apiVersion: 'meta.k8s.io/v1', kind: 'PartialObjectMetadata', metadata } as unknown as KubeObject;
}

export function podReader(projection?: Projection<Pod>): PodReader {
  if (!projection) {
    return (decoder, pod) =>
      ({ apiVersion: 'v1', kind: 'Pod', ...decoder.decode(messageNamed('Pod'), pod) }) as KubeObject;
  }
  const wholeMetadata = leanMetadata();
  const [wholeSpec, wholeStatus] = [messageNamed('PodSpec'), messageNamed('PodStatus')];
  const partSpec = partOf('PodSpec', projection.fields.spec);
  const partStatus = partOf('PodStatus', projection.fields.status);
  return (decoder, pod) => {
    const part = (number: number, message: Message): object =>
      decoder.decode(message, decoder.find(number, pod));
    // Fails if the pod has more than its three parts.
    decoder.decode(NO_PARTS, pod);
    const metadata = part(METADATA, wholeMetadata);
    let spec: object | undefined;
    let status: object | undefined;
    const lazy = {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata,
      get spec(): object {
        return (spec ??= part(SPEC, wholeSpec));
      },
      get status(): object {
        return (status ??= part(STATUS, wholeStatus));
      },
    };
    if (projection.needsWhole(lazy as Pod))
      return { apiVersion: 'v1', kind: 'Pod', metadata, spec: lazy.spec, status: lazy.status } as Pod;
    return new PartialPod(metadata, spec ?? part(SPEC, partSpec), status ?? part(STATUS, partStatus)) as Pod;
  };
}

const NO_PARTS = maskedMessage('Pod', {});

function partOf(name: string, mask: object | true | undefined = {}): Message {
  return mask === true ? messageNamed(name) : maskedMessage(name, mask);
}
