import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Pod, Probe } from '@tutti/kube';
import type {
  Child,
  DolphinSchedulerTools,
  PodHandle,
  Sandbox,
  StopWorkload,
  TestCluster,
  Workload,
} from '@tutti/testing';
import { API_HOST, API_PORT, writeServiceAccount } from './api-access.ts';
import { BACKEND_ADDRESS, SUBNET } from './backends.ts';
import { environmentOf } from './environment.ts';
import { relay } from './relay.ts';

const START_TIMEOUT_MS = 240_000;

/** The JVM of one pod, in network, host name, mount and PID namespaces of its own. */
export class RealWorker {
  /** Resolves once the pod's startup and readiness probes have passed. */
  readonly ready: Promise<void>;
  /** The start of the output, where the JVM prints its flags and properties. */
  banner = '';

  constructor(
    readonly pod: Pod,
    readonly address: string,
    readonly folder: string,
    readonly jvm: Child,
  ) {
    for (const stream of [jvm.process.stdout, jvm.process.stderr]) {
      stream?.on('data', (text: string) => (this.banner = (this.banner + text).slice(0, 100_000)));
    }
    const { startupProbe, readinessProbe } = pod.spec.containers[0];
    this.ready = jvm.waitUntil(async () => {
      for (const probe of [startupProbe, readinessProbe]) {
        const code = await this.probe(probe);
        if (code !== 200) throw new Error(`${probe?.httpGet?.path} answers ${code}`);
      }
    }, START_TIMEOUT_MS);
  }

  /** The container's port of this name. */
  port(name: string): number {
    const port = this.pod.spec.containers[0].ports?.find((each) => each.name === name);
    if (!port) throw new Error(`The pod has no port named ${name}`);
    return port.containerPort;
  }

  async probe(probe: Probe | undefined): Promise<number> {
    if (!probe?.httpGet) throw new Error('The pod lacks an HTTP probe');
    const { port, path = '/' } = probe.httpGet;
    const answer = await this.get(path, typeof port === 'string' ? this.port(port) : port);
    await answer.arrayBuffer();
    return answer.status;
  }

  get(path: string, port = this.port('actuator')): Promise<Response> {
    return fetch(`http://${this.address}:${port}${path}`, {
      redirect: 'manual',
      signal: AbortSignal.timeout(30_000),
    });
  }
}

/** Runs a real worker for each pod, as the image and the kubelet would. */
export class RealWorkers implements Workload {
  private readonly started: RealWorker[] = [];
  private nextHost = 2;

  constructor(
    private readonly cluster: TestCluster,
    private readonly sandbox: Sandbox,
    private readonly tools: DolphinSchedulerTools,
  ) {}

  /** Every worker that was started in the namespace, oldest first. */
  in(namespace: string): RealWorker[] {
    return this.started.filter(({ pod }) => pod.metadata.namespace === namespace);
  }

  /** Runs a command in the worker's container, as the kubelet runs a hook. */
  async exec({ jvm }: RealWorker, command: string[]): Promise<void> {
    const { pid } = jvm.process;
    const first = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim();
    await this.sandbox.run('nsenter', ['--target', first, '--pid', '--mount', ...command]);
  }

  matches(pod: Pod): boolean {
    return pod.metadata.labels?.app === 'ds-worker';
  }

  async start(pod: Pod, handle: PodHandle): Promise<StopWorkload> {
    handle.setReady(false);
    const worker = await this.launch(pod, `${SUBNET}.${this.nextHost++}`);
    this.started.push(worker);
    const port = worker.port('actuator');
    const actuator = relay({ host: handle.ip, port }, { host: worker.address, port });
    // A failure reaches the test that awaits `ready`.
    worker.ready.then(
      () => handle.setReady(),
      () => undefined,
    );
    return async () => {
      actuator.close();
      await worker.jvm.kill();
    };
  }

  private async launch(pod: Pod, address: string): Promise<RealWorker> {
    const { hostname = pod.metadata.name, subdomain, setHostnameAsFQDN } = pod.spec;
    const fullName = subdomain ? `${hostname}.${subdomain}.${pod.metadata.namespace}.svc.cluster.local` : '';
    const folder = join(this.sandbox.folder, pod.metadata.uid);
    await writeServiceAccount(this.cluster, pod, join(folder, 'run'));
    writeFileSync(
      join(folder, 'hosts'),
      `127.0.0.1 localhost\n${address} ${fullName} ${hostname}\n${BACKEND_ADDRESS} zookeeper postgres ${API_HOST}\n`,
    );
    const jvm = this.sandbox.spawn(
      'unshare',
      [
        ...['--net', '--uts', '--mount', '--pid', '--fork', 'sh', join(import.meta.dirname, 'start-pod.sh')],
        `/proc/${process.pid}/ns/net`,
        address,
        setHostnameAsFQDN ? fullName : hostname,
        `${join(import.meta.dirname, 'conf')}:${join(this.tools.workerJars, '*')}`,
      ],
      {
        name: pod.metadata.name,
        cwd: folder,
        env: {
          PATH: `${this.tools.bin}:/usr/sbin:/usr/bin:/sbin:/bin`,
          // The worker's Kubernetes client would otherwise read the user's kubeconfig.
          HOME: folder,
          KUBECONFIG: join(folder, 'no-kubeconfig'),
          TZ: 'Asia/Shanghai',
          KUBERNETES_SERVICE_HOST: API_HOST,
          KUBERNETES_SERVICE_PORT: String(API_PORT),
          ...environmentOf(pod),
        },
      },
    );
    return new RealWorker(pod, address, folder, jvm);
  }
}
