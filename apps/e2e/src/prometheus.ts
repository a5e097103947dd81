import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Labels } from '@tutti/kube';
import { type Child, ensurePrometheus, freePort, retryOnPortRace } from '@tutti/testing';
import type { SuiteCluster } from './cluster.ts';

export interface ScrapeJob {
  job_name: string;
  metrics_path?: string;
  scheme?: string;
  authorization?: { credentials_file: string };
  tls_config?: { ca_file?: string; server_name?: string; insecure_skip_verify?: boolean };
  kubernetes_sd_configs: object[];
  relabel_configs: object[];
}

export interface Sample {
  labels: Labels;
  value: number;
}

interface SecretKey {
  name: string;
  key: string;
}

interface Endpoint {
  port: string;
  path: string;
  scheme?: string;
  bearerTokenFile?: string;
  authorization?: { credentials: SecretKey };
  tlsConfig?: { ca?: { secret: SecretKey }; serverName?: string; insecureSkipVerify?: boolean };
}

/** The local path of what a ServiceMonitor refers to: a Secret's key as `name/key`, or a file in Prometheus's pod. */
export type Files = Record<string, string>;

interface ServiceMonitor {
  spec: {
    selector: { matchLabels: Labels };
    namespaceSelector: { matchNames: string[] };
    endpoints: Endpoint[];
  };
}

const meta = (name: string): string => `__meta_kubernetes_${name.replace(/\W/g, '_')}`;
const keep = (name: string, regex: string): object => ({
  source_labels: [meta(name)],
  regex,
  action: 'keep',
});
const copy = (name: string, label: string): object => ({ source_labels: [meta(name)], target_label: label });

function securityOf(
  { scheme, bearerTokenFile, authorization, tlsConfig }: Endpoint,
  files: Files,
): Partial<ScrapeJob> {
  const pathOf = (source: string | SecretKey): string => {
    const name = typeof source === 'string' ? source : `${source.name}/${source.key}`;
    if (files[name] === undefined)
      throw new Error(`The ServiceMonitor refers to ${name}, which does not exist`);
    return files[name];
  };
  const token = authorization?.credentials ?? bearerTokenFile;
  return {
    scheme,
    authorization: token ? { credentials_file: pathOf(token) } : undefined,
    tls_config: tlsConfig && {
      ca_file: tlsConfig.ca && pathOf(tlsConfig.ca.secret),
      server_name: tlsConfig.serverName,
      insecure_skip_verify: tlsConfig.insecureSkipVerify,
    },
  };
}

/** Stands in for the Prometheus Operator, which turns each endpoint of a ServiceMonitor into such a job. */
export function jobsOf({ spec }: ServiceMonitor, files: Files = {}): ScrapeJob[] {
  return spec.endpoints.map((endpoint) => ({
    job_name: `service-monitor-${endpoint.port}`,
    metrics_path: endpoint.path,
    ...securityOf(endpoint, files),
    kubernetes_sd_configs: [{ role: 'endpoints', namespaces: { names: spec.namespaceSelector.matchNames } }],
    relabel_configs: [
      ...Object.entries(spec.selector.matchLabels).map(([key, value]) => keep(`service_label_${key}`, value)),
      keep('endpoint_port_name', endpoint.port),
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
    { ...copy('pod_annotation_prometheus.io/scheme', '__scheme__'), regex: '(https?)' },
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
    // Its data goes there too, so that several can run at once.
    const folder = mkdtempSync(join(sandbox.folder, 'prometheus-'));
    const write = (name: string, content: object): string => {
      writeFileSync(join(folder, name), JSON.stringify(content));
      return join(folder, name);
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
        cwd: folder,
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
