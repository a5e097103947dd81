import { setTimeout as sleep } from 'node:timers/promises';
import type { Pod } from '@tutti/kube';
import { type Child, eventually, type PodHandle, type StopWorkload, type Workload } from '@tutti/testing';
import type { RealDask } from './real-dask.ts';
import { RealPod, routeService } from './real-pod.ts';

/** For each API: the labels that hold a pod's cluster and role, and how its scheduler's Service is named. */
const APIS = [
  ['dask.charmtx.com/cluster', 'dask.charmtx.com/role', '-scheduler'],
  ['dask.org/cluster-name', 'dask.org/component', '-scheduler'],
  ['app.kubernetes.io/instance', 'app.kubernetes.io/component', '-dask-scheduler'],
] as const;

function identify({
  metadata: { labels = {} },
}: Pod): { cluster: string; role?: string; service: string } | undefined {
  const api = APIS.find(([cluster, role]) => labels[cluster] && labels[role]);
  return api && { cluster: labels[api[0]]!, role: labels[api[1]], service: labels[api[0]] + api[2] };
}

/**
 * Runs each Dask pod's own arguments and environment, and ends a deleted one as a kubelet does. Clusters need
 * different names, even in different namespaces.
 */
export class RealDaskPods implements Workload {
  private readonly schedulers = new Map<string, string>();
  private readonly hurry = new AbortController();

  constructor(private readonly dask: RealDask) {}

  /** The address of this cluster's latest scheduler, once one has started. */
  schedulerOf(cluster: string): Promise<string> {
    return eventually(() => {
      expect([...this.schedulers.keys()]).toContain(cluster);
      return this.schedulers.get(cluster)!;
    });
  }

  /** So that a hook that still waits does not keep the nodes from stopping. */
  endGracePeriods(): void {
    this.hurry.abort();
  }

  matches(pod: Pod): boolean {
    return identify(pod) !== undefined;
  }

  start(pod: Pod, handle: PodHandle): StopWorkload {
    const { ip } = handle;
    const { cluster, role, service } = identify(pod)!;
    const container = pod.spec.containers[0]!;
    if (role === 'scheduler') {
      routeService(this.dask, service, ip);
      this.schedulers.set(cluster, `tcp://${ip}:8786`);
    }
    const probe = container.readinessProbe?.httpGet;
    const port = container.ports?.find(({ name }) => name === probe?.port)?.containerPort ?? 8787;
    const real = new RealPod(this.dask, { name: pod.metadata.name, ip }, container);
    const child = real.start(port);
    void child.exited.then(({ code }) => handle.exit(code ?? 137));

    if (probe) {
      handle.setReady(false);
      child
        .waitUntil(async () => {
          const { ok } = await fetch(`http://${ip}:${port}${probe.path}`);
          if (!ok) throw new Error('its readiness probe fails');
        })
        .then(
          () => handle.setReady(),
          () => handle.setReady(false),
        );
    }
    return async () => {
      if (handle.isTerminating() && !child.ended.aborted)
        await this.terminate(real, child, pod.spec.terminationGracePeriodSeconds ?? 30);
      await child.kill();
    };
  }

  private async terminate(pod: RealPod, main: Child, graceSeconds: number): Promise<void> {
    const signal = AbortSignal.any([main.ended, this.hurry.signal]);
    const over = sleep(graceSeconds * 1000, undefined, { signal }).catch(() => undefined);
    const hook = pod.container.lifecycle?.preStop && pod.preStop();
    await Promise.race([hook?.exited, over]);
    main.signal('SIGTERM');
    await over;
    await hook?.kill();
  }
}
