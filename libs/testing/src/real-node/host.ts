import { existsSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { messageOf } from '../eventually.ts';
import { cacheFolder } from '../tools/cache.ts';
import { type CgroupPlan, planCgroups, type ReadFile } from './cgroups.ts';

export interface Host {
  platform: string;
  uid: number | undefined;
  read: ReadFile;
  /** The folders that the node's programs must be able to see. */
  folders: string[];
}

const CAPABILITIES = { CAP_NET_ADMIN: 12n, CAP_SYS_ADMIN: 21n };
const REPLACED_FOLDERS = /^\/(run|var\/lib|var\/log)(\/|$)/;

export function thisHost(): Host {
  return {
    platform: process.platform,
    uid: process.geteuid?.(),
    read: (path) => (existsSync(path) ? readFileSync(path, 'utf8') : undefined),
    folders: [tmpdir(), cacheFolder(process.env)],
  };
}

/** Throws with the reason if a real node cannot run here. It changes nothing. */
export function checkHost({ platform, uid, read, folders }: Host = thisHost()): CgroupPlan {
  try {
    if (platform !== 'linux') throw new Error(`it needs Linux, and this is ${platform}`);
    if (uid !== 0) throw new Error('it needs root. Put `sudo env "PATH=$PATH"` before the command');
    const held = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(read('/proc/self/status') ?? '')?.[1] ?? '0'}`);
    for (const [name, bit] of Object.entries(CAPABILITIES)) {
      if (((held >> bit) & 1n) === 0n) throw new Error(`root lacks ${name}, as in an unprivileged container`);
    }
    const hidden = folders.find((folder) => REPLACED_FOLDERS.test(folder));
    if (hidden) {
      throw new Error(
        `the node has its own /run, /var/lib and /var/log, which would hide ${hidden}. Set TMPDIR or XDG_CACHE_HOME`,
      );
    }
    return planCgroups(read);
  } catch (error) {
    throw new Error(`A real node cannot run here: ${messageOf(error)}.`, { cause: error });
  }
}
