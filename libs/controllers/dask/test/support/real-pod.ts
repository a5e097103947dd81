import { mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Container } from '@tutti/kube';
import type { Child } from '@tutti/testing';
import type { RealDask } from './real-dask.ts';

/** Gives each Python of a pod the host name, the DNS and the list of processes that its namespaces would. */
const SITE = `
import os, re, socket
getaddrinfo, listdir = socket.getaddrinfo, os.listdir

def resolve(host, *args, **options):
    if host == os.environ["HOSTNAME"]:
        host = os.environ["TEST_POD_IP"]
    elif host and not re.fullmatch(r"[0-9.]+|localhost", host):
        try:
            with open(os.path.join(os.environ["TEST_SERVICES"], host.split(".")[0])) as service:
                host = service.read()
        except OSError:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return getaddrinfo(host, *args, **options)

socket.gethostname = lambda: os.environ["HOSTNAME"]
socket.getaddrinfo = resolve
os.listdir = lambda path=".": [os.environb[b"TEST_PID"]] if path == b"/proc" else listdir(path)
`;

export interface PodPlace {
  name: string;
  /** On loopback. */
  ip: string;
}

/** Has this Service's name resolve in all pods. */
export function routeService(dask: RealDask, name: string, ip: string): void {
  mkdirSync(join(dask.folder, 'services'), { recursive: true });
  writeFileSync(join(dask.folder, 'services', name), ip);
}

/** One container's commands as processes that see only their own pod. Python is not on their PATH. */
export class RealPod {
  private readonly folder: string;
  private readonly env: Record<string, string>;
  private main?: Child;

  constructor(
    private readonly dask: RealDask,
    readonly place: PodPlace,
    readonly container: Container,
  ) {
    const folder = (this.folder = mkdtempSync(join(dask.folder, 'pod-')));
    writeFileSync(join(folder, 'sitecustomize.py'), SITE);
    writeFileSync(join(folder, 'cat'), '#!/bin/sh\nexec /bin/cat /proc/$TEST_PID/cmdline\n', { mode: 0o755 });
    for (const program of ['tr', 'grep', 'sleep']) symlinkSync(`/usr/bin/${program}`, join(folder, program));
    this.env = {
      ...{ PATH: folder, PYTHONPATH: folder, HOSTNAME: place.name },
      ...{ TEST_POD_IP: place.ip, TEST_SERVICES: join(dask.folder, 'services') },
    };
    const fields: Record<string, string> = { 'metadata.name': place.name, 'status.podIP': place.ip };
    for (const { name, value, valueFrom } of container.env ?? [])
      this.env[name] = value === undefined ? fields[valueFrom!.fieldRef!.fieldPath]! : this.expanded(value);
  }

  /** Runs the container's `dask ...` or `python ...`. With no network of its own, it is told where to listen. */
  start(dashboardPort = 0): Child {
    const { name, ip } = this.place;
    const [program, ...args] = this.container.args!.map((arg) =>
      this.expanded(arg).replace(/^--local-directory=.*/, `--local-directory=${this.folder}`),
    );
    if (program === 'dask') args.splice(0, 1, '-m', `distributed.cli.dask_${args[0]}`);
    args.push(`--host=${ip}`, `--dashboard-address=${ip}:${dashboardPort}`);
    return (this.main = this.dask.spawnPython(name, args, this.env));
  }

  /** As `kubectl exec` would. */
  exec(command: readonly string[], env: Record<string, string> = {}): Child {
    const pid = String(this.main?.process.pid ?? process.pid);
    return this.dask.spawnCommand(`a command in ${this.place.name}`, command, {
      ...this.env,
      TEST_PID: pid,
      ...env,
    });
  }

  preStop(env?: Record<string, string>): Child {
    return this.exec(this.container.lifecycle!.preStop!.exec!.command!, env);
  }

  private expanded(text: string): string {
    return text.replace(/\$\((\w+)\)/g, (whole, name: string) => this.env[name] ?? whole);
  }
}
