import { once } from 'node:events';
import { createServer } from 'node:http';
import type { Pod } from '@tutti/kube';
import type { PodHandle, StopWorkload, Workload } from '../nodes/workload.ts';

const ACTUATOR_PORT = 1235;

/** The task gauges of a 3.2 worker. */
export function gaugePage(running: number, waiting = 0): string {
  return [
    '# TYPE ds_worker_active_execute_thread gauge',
    `ds_worker_active_execute_thread{application="worker-server",} ${running}.0`,
    `ds_worker_execute_queue_size{application="worker-server",} ${waiting}.0`,
    '',
  ].join('\n');
}

/** Stands in for the actuator of each DolphinScheduler worker. */
export class SimulatedWorkers implements Workload {
  /** By pod name. A pod with no entry is idle, and one with null never answers. */
  readonly pages = new Map<string, string | null>();
  /** The name of the pod, for each request. */
  readonly calls: string[] = [];

  matches(pod: Pod): boolean {
    return pod.metadata.labels?.app === 'ds-worker';
  }

  async start({ metadata: { name } }: Pod, { ip }: PodHandle): Promise<StopWorkload> {
    const server = createServer((request, response) => {
      this.calls.push(name);
      const page = this.pages.get(name);
      if (request.url !== '/actuator/prometheus') response.writeHead(404).end();
      else if (page !== null) response.end(page ?? gaugePage(0));
    });
    await once(server.listen(ACTUATOR_PORT, ip), 'listening');
    return () => server.close().closeAllConnections();
  }
}
