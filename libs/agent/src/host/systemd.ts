import { on } from 'node:events';
import { createConnection, type Socket } from 'node:net';
import { abortable, messageOf } from '@tutti/kube';
import { createClient, type MessageBus } from 'dbus-native';
import type { HostRoot } from './root.ts';

const BUS_OPTIONS = {
  // The kernel tells the bus who is calling.
  authMethods: ['EXTERNAL'],
  maxMessageSize: 2 ** 20,
  // Leaves the Hello call to us. If the bus refused the library's own, the process would crash.
  direct: true,
};

export const SYSTEM_BUS = '/run/dbus/system_bus_socket';

export const SYSTEMD = {
  destination: 'org.freedesktop.systemd1',
  path: '/org/freedesktop/systemd1',
  interface: 'org.freedesktop.systemd1.Manager',
};

/** The arguments of the signal JobRemoved. */
type JobRemoved = [id: number, job: string, unit: string, result: string];

/** The node's service manager, over D-Bus. */
export class Systemd {
  constructor(
    private readonly root: HostRoot,
    private readonly signal: AbortSignal,
  ) {}

  /** Throws unless systemd answers and has the unit. It changes nothing. */
  check(unit: string): Promise<void> {
    return this.withBus(`find ${unit}`, async (bus) => {
      await call(bus, 'GetUnit', unit);
    });
  }

  /** Returns once the old process has gone and the new one has been started. */
  restart(unit: string): Promise<void> {
    return this.withBus(`restart ${unit}`, async (bus) => {
      // A package may have changed the unit's files.
      await call(bus, 'Reload');
      // Listen first: the job may end before RestartUnit has answered.
      const removals = on(bus.signals, bus.mangle({ ...SYSTEMD, member: 'JobRemoved' }));
      await bus.addMatch(
        `type='signal',sender='${SYSTEMD.destination}',interface='${SYSTEMD.interface}',member='JobRemoved'`,
      );
      await call(bus, 'Subscribe');
      const started = await call(bus, 'RestartUnit', unit, 'replace');
      for await (const [[, job, , result]] of removals as AsyncIterable<[JobRemoved]>) {
        if (job !== started) continue;
        if (result !== 'done') throw new Error(`the job ended as "${result}"`);
        return;
      }
    });
  }

  private async withBus(purpose: string, work: (bus: MessageBus) => Promise<void>): Promise<void> {
    let stream: Socket | undefined;
    try {
      const { local } = await this.root.resolve(SYSTEM_BUS);
      this.signal.throwIfAborted();
      stream = createConnection({ path: local });
      const bus = createClient({ ...BUS_OPTIONS, stream });
      const disconnected = new Promise<never>((_, reject) => {
        bus.connection.on('error', reject).on('handlerError', reject);
        bus.connection.on('close', () => reject(new Error('the bus closed the connection')));
      });
      const done = bus.invokeDbus({ member: 'Hello' }).then(() => work(bus));
      await abortable(Promise.race([done, disconnected]), this.signal);
    } catch (error) {
      this.signal.throwIfAborted();
      throw new Error(`Could not ${purpose} through systemd at ${SYSTEM_BUS}: ${messageOf(error)}`, {
        cause: error,
      });
    } finally {
      stream?.destroy();
    }
  }
}

async function call(bus: MessageBus, member: string, ...body: string[]): Promise<unknown> {
  try {
    return await bus.invoke<unknown>({ ...SYSTEMD, member, signature: 's'.repeat(body.length), body });
  } catch (error) {
    throw new Error(`${member} failed: ${messageOf(error)}`, { cause: error });
  }
}
