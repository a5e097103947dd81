import type { Labels } from '@tutti/kube';
import type { ScrapeJob } from './prometheus.ts';

interface Relabeling {
  sourceLabels?: string[];
  targetLabel?: string;
}

interface PodMonitor {
  metadata: { namespace: string; name: string };
  spec: {
    selector: {
      matchLabels?: Labels;
      matchExpressions: { key: string; operator: 'Exists' | 'In'; values?: string[] }[];
    };
    namespaceSelector: { matchNames?: string[] };
    podMetricsEndpoints: { path: string; relabelings: Relabeling[] }[];
  };
}

const meta = (name: string): string => `__meta_kubernetes_${name.replace(/\W/g, '_')}`;
const keep = (name: string, regex: string): object => ({
  source_labels: [meta(name)],
  regex,
  action: 'keep',
});
const copy = (name: string, label: string): object => ({ source_labels: [meta(name)], target_label: label });

/** Stands in for the Prometheus Operator, which turns each endpoint of a PodMonitor into such a job. */
export function jobsOfPodMonitor({ metadata, spec }: PodMonitor): ScrapeJob[] {
  const job = `${metadata.namespace}/${metadata.name}`;
  const { matchLabels = {}, matchExpressions } = spec.selector;
  return spec.podMetricsEndpoints.map(({ path, relabelings }, index) => ({
    job_name: `podMonitor/${job}/${index}`,
    metrics_path: path,
    kubernetes_sd_configs: [{ role: 'pod', namespaces: { names: spec.namespaceSelector.matchNames ?? [] } }],
    relabel_configs: [
      ...Object.entries(matchLabels).map(([key, value]) => keep(`pod_label_${key}`, value)),
      ...matchExpressions.map(({ key, operator, values = [] }) =>
        operator === 'In'
          ? keep(`pod_label_${key}`, values.join('|'))
          : keep(`pod_labelpresent_${key}`, 'true'),
      ),
      copy('namespace', 'namespace'),
      copy('pod_container_name', 'container'),
      copy('pod_name', 'pod'),
      { target_label: 'job', replacement: job },
      ...relabelings.map(({ sourceLabels, targetLabel, ...rest }) => ({
        ...rest,
        source_labels: sourceLabels,
        target_label: targetLabel,
      })),
    ],
  }));
}
