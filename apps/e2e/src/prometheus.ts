import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Labels } from '@tutti/kube';
import { type Child, ensurePrometheus, freePort, retryOnPortRace } from '@tutti/testing';
import type { SuiteCluster } from './cluster.ts';

export interface ScrapeJob {
  job_name: string;
  metrics_path?: string;
  kubernetes_sd_configs: object[];
  relabel_configs: object[];
}

export interface Sample {
  labels: Labels;
  value: number;
}

interface ServiceMonitor {
  spec: {
    selector: { matchLabels: Labels };
    namespaceSelector: { matchNames: string[] };
    endpoints: { port: string; path: string }[];
  };
}

const meta = (name: string): string => `__meta_kubernetes_${name.replace(/\W/g, '_')}`;
const keep = (name: string, regex: string): object => ({
  source_labels: [meta(name)],
  regex,
  action: 'keep',
});
const copy = (name: string, label: string): object => ({ source_labels: [meta(name)], target_label: label });

/** Stands in for the Prometheus Operator, which turns each endpoint of a ServiceMonitor into such a job. */
export function jobsOf({ spec }: ServiceMonitor): ScrapeJob[] {
  return spec.endpoints.map(({ port, path }) => ({
    job_name: `service-monitor-${port}`,
    metrics_path: path,
    kubernetes_sd_configs: [{ role: 'endpoints', namespaces: { names: spec.namespaceSelector.matchNames } }],
    relabel_configs: [
      ...Object.entries(spec.selector.matchLabels).map(([key, value]) => keep(`service_label_${key}`, value)),
      keep('endpoint_port_name', port),
      copy('service_name', 'job'),
      copy('namespace', 'namespace'),
      copy('pod_name', 'pod'),
    ],
  }));
}

/** Scrapes whichever pods ask for it with the prometheus.io annotations. */
export const ANNOTATED_PODS: ScrapeJob = {
  job_name: 'annotated-pods',
  kubernetes_sd_configs: [{ role: 'pod' }],
  relabel_configs: [
    keep('pod_annotation_prometheus.io/scrape', 'true'),
    copy('pod_annotation_prometheus.io/path', '__metrics_path__'),
    {
      source_labels: [meta('pod_ip'), meta('pod_annotation_prometheus.io/port')],
      separator: ':',
      target_label: '__address__',
    },
    copy('namespace', 'namespace'),
    copy('pod_name', 'pod'),
  ],
};

/** A real Prometheus in the built-in cluster's network. It ends with the suite. */
export class Prometheus {
  private constructor(
    private readonly child: Child,
    private readonly url: string,
  ) {}

  static async start(cluster: SuiteCluster, jobs: readonly ScrapeJob[], rules: object): Promise<Prometheus> {
    const { sandbox, kubeconfig, target } = cluster;
    if (!target.builtIn) throw new Error("Prometheus runs only in the built-in cluster's network");
    const write = (name: string, content: object): string => {
      writeFileSync(join(sandbox.folder, name), JSON.stringify(content));
      return join(sandbox.folder, name);
    };
    const config = write('prometheus.json', {
      global: { scrape_interval: '3s', evaluation_interval: '3s' },
      rule_files: [write('rules.json', rules)],
      scrape_configs: jobs.map((job) => ({
        ...job,
        kubernetes_sd_configs: job.kubernetes_sd_configs.map((one) => ({
          ...one,
          kubeconfig_file: kubeconfig,
        })),
      })),
    });
    const binary = await ensurePrometheus();
    return retryOnPortRace(async () => {
      const address = `127.0.0.1:${await freePort()}`;
      const child = sandbox.spawn(binary, [`--config.file=${config}`, `--web.listen-address=${address}`], {
        env: {},
      });
      const prometheus = new Prometheus(child, `http://${address}`);
      await prometheus.waitUntil(() => prometheus.query('vector(1)'));
      return prometheus;
    });
  }

  /** Like `eventually`, but a failure shows the end of Prometheus's log. */
  waitUntil<T>(check: () => T | Promise<T>): Promise<T> {
    return this.child.waitUntil(check);
  }

  async query(query: string): Promise<Sample[]> {
    const { result } = await this.api<{ result: { metric: Labels; value: [number, string] }[] }>('query', {
      query,
    });
    return result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
  }

  /** The `data` of an answer of the HTTP API. */
  async api<T>(path: string, parameters: Record<string, string> = {}): Promise<T> {
    const url = `${this.url}/api/v1/${path}?${new URLSearchParams(parameters).toString()}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(60_000) });
    if (!response.ok) throw new Error(`${url} answered ${response.status}: ${await response.text()}`);
    return ((await response.json()) as { data: T }).data;
  }
}
