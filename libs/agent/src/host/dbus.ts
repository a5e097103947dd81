import { createConnection, type Socket } from 'node:net';
import { type BusMessage, decodeMessage, encodeMessage, MESSAGE_TYPES, type Value } from './dbus-wire.ts';

export type BusObject = Required<Pick<BusMessage, 'destination' | 'path' | 'interface'>>;

export const BUS_ITSELF: BusObject = {
  destination: 'org.freedesktop.DBus',
  path: '/org/freedesktop/DBus',
  interface: 'org.freedesktop.DBus',
};

/** A connection to a message bus, for one caller that does one thing at a time. */
export class Bus {
  private readonly chunks: AsyncIterator<Buffer, undefined>;
  private readonly unread: BusMessage[] = [];
  private received = Buffer.alloc(0);
  private serial = 0;

  private constructor(private readonly socket: Socket) {
    this.chunks = socket[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  }

  /** The signal ends the connection. */
  static async open(path: string, signal: AbortSignal): Promise<Bus> {
    // An error shows in the next read.
    const bus = new Bus(createConnection({ path, signal }).on('error', () => undefined));
    try {
      await bus.authenticate();
      await bus.call(BUS_ITSELF, 'Hello');
      return bus;
    } catch (error) {
      bus.close();
      throw error;
    }
  }

  async call(object: BusObject, member: string, args: Value[] = [], signature?: string): Promise<Value[]> {
    const serial = this.send({
      type: MESSAGE_TYPES.call,
      ...object,
      member,
      signature: signature ?? 's'.repeat(args.length),
      body: args,
    });
    const { errorName, body } = await this.next(({ replySerial }) => replySerial === serial);
    if (errorName) throw new Error(`${member} failed: ${body[0] ?? errorName}`);
    return body;
  }

  /** Returns the message's serial number. */
  send(message: Omit<BusMessage, 'serial'>): number {
    this.socket.write(encodeMessage({ ...message, serial: ++this.serial }));
    return this.serial;
  }

  /** The first such message, also if it came while another was awaited. */
  async next(matches: (message: BusMessage) => boolean): Promise<BusMessage> {
    for (;;) {
      const found = this.unread.find(matches);
      if (found) {
        this.unread.splice(this.unread.indexOf(found), 1);
        return found;
      }
      const decoded = decodeMessage(this.received);
      if (decoded) {
        this.unread.push(decoded.message);
        this.received = this.received.subarray(decoded.size);
      } else await this.receive();
    }
  }

  close(): void {
    this.socket.destroy();
  }

  /** The kernel tells the bus who is calling. */
  private async authenticate(): Promise<void> {
    const user = Buffer.from(String(process.getuid?.())).toString('hex');
    this.socket.write(`\0AUTH EXTERNAL ${user}\r\n`);
    while (!this.received.includes('\r\n')) await this.receive();
    const answer = this.received.toString().trim();
    if (!answer.startsWith('OK ')) throw new Error(`the bus refused the agent's user: ${answer}`);
    this.received = Buffer.alloc(0);
    this.socket.write('BEGIN\r\n');
  }

  private async receive(): Promise<void> {
    const { value } = await this.chunks.next();
    if (!value) throw new Error('the bus closed the connection');
    this.received = Buffer.concat([this.received, value]);
  }
}
