import { messageOf } from '@tutti/kube';
import { Bus, BUS_ITSELF, type BusObject } from './dbus.ts';
import type { HostRoot } from './root.ts';

export const SYSTEM_BUS = '/run/dbus/system_bus_socket';

export const SYSTEMD: BusObject = {
  destination: 'org.freedesktop.systemd1',
  path: '/org/freedesktop/systemd1',
  interface: 'org.freedesktop.systemd1.Manager',
};

/** The node's service manager, through its system bus. */
export class Systemd {
  constructor(
    private readonly root: HostRoot,
    private readonly signal: AbortSignal,
  ) {}

  /** Throws unless systemd answers and has the unit. It changes nothing. */
  check(unit: string): Promise<void> {
    return this.connected(`find ${unit}`, async (bus) => {
      await bus.call(SYSTEMD, 'GetUnit', [unit]);
    });
  }

  /** Returns once the old process has gone and the new one has been started. */
  restart(unit: string): Promise<void> {
    return this.connected(`restart ${unit}`, async (bus) => {
      // A package may have changed the unit's files.
      await bus.call(SYSTEMD, 'Reload');
      const rule = `type='signal',sender='${SYSTEMD.destination}',interface='${SYSTEMD.interface}',member='JobRemoved'`;
      await bus.call(BUS_ITSELF, 'AddMatch', [rule]);
      await bus.call(SYSTEMD, 'Subscribe');
      const [job] = await bus.call(SYSTEMD, 'RestartUnit', [unit, 'replace']);
      const removal = await bus.next(({ member, body }) => member === 'JobRemoved' && body[1] === job);
      const [, , , result] = removal.body;
      if (result !== 'done') throw new Error(`the job ended as "${result ?? ''}"`);
    });
  }

  private async connected(purpose: string, work: (bus: Bus) => Promise<void>): Promise<void> {
    let bus: Bus | undefined;
    try {
      bus = await Bus.open((await this.root.resolve(SYSTEM_BUS)).local, this.signal);
      await work(bus);
    } catch (error) {
      this.signal.throwIfAborted();
      throw new Error(`Could not ${purpose} through systemd at ${SYSTEM_BUS}: ${messageOf(error)}`, {
        cause: error,
      });
    } finally {
      bus?.close();
    }
  }
}
