import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { type Child, ensureDbus } from '@tutti/testing';
import { MESSAGE_TYPES, type Value } from '../src/host/dbus-wire.ts';
import { Bus, BUS_ITSELF } from '../src/host/dbus.ts';
import { SYSTEM_BUS, SYSTEMD } from '../src/host/systemd.ts';
import type { TestNode } from './test-node.ts';

const JOB = '/org/freedesktop/systemd1/job/7';

/** Answers as systemd on a real bus of the test node's own, which drops any client that sends a malformed message. */
export class SystemdStandIn {
  readonly calls: string[] = [];
  hasKubelet = true;
  /** Gives the result of the job. */
  onRestart = (): string | Promise<string> => 'done';

  private constructor(
    private readonly bus: Bus,
    /** dbus-monitor, which reads the messages with the reference implementation. */
    readonly monitor: Child,
  ) {}

  static async start(node: TestNode): Promise<SystemdStandIn> {
    const programs = await ensureDbus();
    const socket = node.path(SYSTEM_BUS);
    const config = join(node.sandbox.folder, 'bus.conf');
    mkdirSync(dirname(socket), { recursive: true });
    writeFileSync(
      config,
      `<busconfig><listen>unix:path=${socket}</listen><auth>EXTERNAL</auth><policy context="default">
      <allow own="*"/><allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/></policy></busconfig>`,
    );
    const daemon = node.sandbox.spawn(join(programs, 'dbus-daemon'), [`--config-file=${config}`, '--nofork']);
    const bus = await daemon.waitUntil(() => Bus.open(socket, new AbortController().signal));
    node.onClose(() => bus.close());
    await bus.call(BUS_ITSELF, 'RequestName', [SYSTEMD.destination, 0], 'su');
    const monitor = node.sandbox.spawn(join(programs, 'dbus-monitor'), ['--address', `unix:path=${socket}`]);
    await monitor.waitUntil(() => {
      if (!monitor.output.includes('NameLost')) throw new Error('it is no monitor yet');
    });
    const standIn = new SystemdStandIn(bus, monitor);
    // It ends with the connection.
    standIn.serve().catch(() => undefined);
    return standIn;
  }

  private async serve(): Promise<never> {
    for (;;) {
      const { serial, sender, member, body } = await this.bus.next(({ type }) => type === MESSAGE_TYPES.call);
      this.calls.push([member, ...body].join(' '));
      const answer = { type: MESSAGE_TYPES.reply, replySerial: serial, destination: sender };
      if (member === 'GetUnit' && !this.hasKubelet) {
        const errorName = 'org.freedesktop.systemd1.NoSuchUnit';
        this.bus.send({
          ...answer,
          type: MESSAGE_TYPES.error,
          errorName,
          signature: 's',
          body: ['No such unit'],
        });
      } else if (member === 'RestartUnit') {
        this.bus.send({ ...answer, signature: 'o', body: [JOB] });
        this.announce([6, '/org/freedesktop/systemd1/job/6', 'other.service', 'done']);
        this.announce([7, JOB, body[0]!, await this.onRestart()]);
      } else this.bus.send({ ...answer, body: [] });
    }
  }

  private announce(body: Value[]): void {
    const source = { path: SYSTEMD.path, interface: SYSTEMD.interface };
    this.bus.send({ type: MESSAGE_TYPES.signal, ...source, member: 'JobRemoved', signature: 'uoss', body });
  }
}
