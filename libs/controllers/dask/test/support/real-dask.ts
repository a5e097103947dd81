import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { canInstallOldDask, type Child, ensureDask, ensureOldDask, Sandbox } from '@tutti/testing';

const CLIENT = `
import json, sys
from distributed import Client

with Client(sys.argv[1], timeout=60) as client:
    if sys.argv[2] == "scatter":
        client.wait_for_workers(int(sys.argv[3]), timeout=120)
        futures = [
            client.scatter(f"value {index}", workers=[address], hash=False)
            for index, address in enumerate(client.nthreads())
        ]
        client.publish_dataset(values=futures)
    print(json.dumps(client.gather(client.get_dataset("values"))))
`;

export const INSTALL_TIMEOUT_MS = 900_000;

/** Describes the same tests for the present Dask and for 2021.7.2, which comes from conda-forge alone. */
export function describeVersions(tests: (old: boolean) => void): void {
  describe('on new Dask', () => tests(false));
  (canInstallOldDask() ? describe : describe.skip)('on old Dask', () => tests(true));
}

/** Real Dask processes, all on loopback, that end with the test. */
export class RealDask {
  private readonly sandbox = new Sandbox('tutti-dask-');

  private constructor(private readonly python: string) {}

  static async install(old = false): Promise<RealDask> {
    return new RealDask(await (old ? ensureOldDask() : ensureDask()));
  }

  spawnPython(name: string, args: readonly string[], env: Record<string, string> = {}): Child {
    return this.sandbox.spawn(this.python, args, { name, env: { ...this.env, ...env } });
  }

  spawnCommand(name: string, [program, ...args]: readonly string[], env: Record<string, string>): Child {
    return this.sandbox.spawn(program!, args, { name, env: { ...this.env, ...env } });
  }

  /** The path of a self-signed certificate with its key, which serves every role and as their authority. */
  async certificate(): Promise<string> {
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=dask -keyout -';
    const path = join(this.folder, 'tls.pem');
    await writeFile(path, await this.sandbox.run('openssl', request.split(' ')));
    return path;
  }

  /** A PATH that has this Python. */
  get path(): string {
    return `${dirname(this.python)}:/usr/bin:/bin`;
  }

  /** Removed with the processes. */
  get folder(): string {
    return this.sandbox.folder;
  }

  /** Puts one value on each of the workers, and on no other, and returns them. They outlive the client. */
  scatter(scheduler: string, workers: number): Promise<string[]> {
    return this.client(scheduler, 'scatter', String(workers));
  }

  gather(scheduler: string): Promise<string[]> {
    return this.client(scheduler, 'gather');
  }

  stop(): Promise<void> {
    return this.sandbox.close();
  }

  private get env(): NodeJS.ProcessEnv {
    const { folder } = this.sandbox;
    return { PATH: process.env.PATH, HOME: folder, TMPDIR: folder };
  }

  private async client(...args: string[]): Promise<string[]> {
    return JSON.parse(await this.sandbox.run(this.python, ['-c', CLIENT, ...args], { env: this.env }));
  }
}
