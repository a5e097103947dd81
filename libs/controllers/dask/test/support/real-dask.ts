import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Container, Pod } from '@tutti/kube';
import {
  canInstallOldDask,
  type Child,
  ensureDask,
  ensureOldDask,
  type PodHandle,
  Sandbox,
  type StopWorkload,
  type Workload,
} from '@tutti/testing';

const CLIENT = `
import json, sys, time
from distributed import Client

with Client(sys.argv[1], timeout=60) as client:
    if sys.argv[2] == "scatter":
        client.wait_for_workers(int(sys.argv[3]), timeout=120)
        futures = [
            client.scatter(f"value {index}", workers=[address], hash=False)
            for index, address in enumerate(client.nthreads())
        ]
        client.publish_dataset(values=futures)
    if sys.argv[2] == "occupy":
        client.wait_for_workers(int(sys.argv[3]), timeout=120)
        client.publish_dataset(endless=client.submit(time.sleep, 3600, workers=[sys.argv[4]]))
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

  /** Runs `dask scheduler` or `dask worker`, in a form that old versions have too. */
  spawn([role, ...args]: readonly string[], env: Record<string, string> = {}): Child {
    return this.spawnPython(`dask ${role}`, ['-m', `distributed.cli.dask_${role}`, ...args], env);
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

  /** Leaves a task running on the named worker, once so many have joined. */
  async occupy(scheduler: string, workers: number, name: string): Promise<void> {
    await this.client(scheduler, 'occupy', String(workers), name);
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

/** Runs each pod's own arguments and environment, for one Cluster whose containers run `dask ...`. */
export class RealDaskPods implements Workload {
  private schedulerStarted!: (address: string) => void;
  /** Stands in for the Service, which simulated nodes do not route. */
  readonly scheduler = new Promise<string>((resolve) => (this.schedulerStarted = resolve));

  constructor(private readonly dask: RealDask) {}

  matches({ metadata }: Pod): boolean {
    return metadata.labels?.['dask.charmtx.com/role'] !== undefined;
  }

  async start(pod: Pod, handle: PodHandle): Promise<StopWorkload> {
    const { ip } = handle;
    const container = pod.spec.containers[0]!;
    const env = environmentOf(container, { 'metadata.name': pod.metadata.name, 'status.podIP': ip });
    const args = container.args!.slice(1).map((arg) => arg.replace(/\$\((\w+)\)/g, (_, name) => env[name]!));
    if (container.name === 'scheduler') {
      // With no network of its own, it would listen on every interface.
      args.push(`--host=${ip}`, `--dashboard-address=${ip}:8787`);
      this.schedulerStarted(`tcp://${ip}:8786`);
    } else {
      env.DASK_SCHEDULER_ADDRESS = await this.scheduler;
    }
    const child = this.dask.spawn(args, env);
    void child.exited.then(({ code }) => handle.exit(code ?? 137));

    handle.setReady(false);
    const probe = container.readinessProbe!.httpGet!;
    const port = container.ports!.find(({ name }) => name === probe.port)!.containerPort;
    child
      .waitUntil(async () => {
        const { ok } = await fetch(`http://${ip}:${port}${probe.path}`);
        if (!ok) throw new Error('its readiness probe fails');
      })
      .then(
        () => handle.setReady(),
        () => handle.setReady(false),
      );
    return async () => void (await child.kill());
  }
}

function environmentOf({ env = [] }: Container, fields: Record<string, string>): Record<string, string> {
  return Object.fromEntries(
    env.map(({ name, value, valueFrom }) => [name, value ?? fields[valueFrom!.fieldRef!.fieldPath]!]),
  );
}
