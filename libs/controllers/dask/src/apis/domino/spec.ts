import type { Labels } from '@tutti/kube';
import { Problem, readSpec } from '@tutti/runtime';
import { DOMINO_NAME } from '../names.ts';
import { DEFAULT_CLIENT_LABELS, type DominoCluster, DominoClusters, type DominoSpec } from './kind.ts';
import {
  AUTOSCALING_RANGE,
  DEFAULT_PORTS,
  DISTINCT_PORTS,
  LOWEST_PORT,
  ONE_KEYTAB,
  ONE_SCALER,
  PORT_RANGE,
  WORKER_REQUESTS,
} from './rules.ts';

const PORT_FIELDS = Object.keys(DEFAULT_PORTS) as (keyof typeof DEFAULT_PORTS)[];

/** The spec with every default filled in. It checks the CEL rules again, as upstream's CRD had none. */
export function specOf(cluster: DominoCluster): DominoSpec | Problem {
  const spec = DOMINO_NAME.check(cluster) ?? readSpec(DominoClusters, cluster);
  if (spec instanceof Problem) return spec;
  for (const field of PORT_FIELDS) spec[field] ||= DEFAULT_PORTS[field];
  const faults = faultsOf(spec);
  if (faults.length > 0) return new Problem('InvalidSpec', faults.join('; '), { terminal: true });

  const { clientLabels, dashboardLabels } = spec.networkPolicy;
  const peers = { clientLabels: orDefault(clientLabels), dashboardLabels: orDefault(dashboardLabels) };
  return { ...spec, networkPolicy: { ...spec.networkPolicy, ...peers } };
}

function faultsOf(spec: DominoSpec): string[] {
  const { autoscaling, kerberosKeytab: keytab, worker } = spec;
  const faults = PORT_FIELDS.filter((field) => spec[field] < LOWEST_PORT).map(
    (field) => `spec.${field}: ${PORT_RANGE.message}`,
  );
  if (new Set(PORT_FIELDS.map((field) => spec[field])).size < PORT_FIELDS.length)
    faults.push(`spec: ${DISTINCT_PORTS.message}`);
  const { cpu, memory } = worker.resources?.requests ?? {};
  if (cpu === undefined || memory === undefined) faults.push(`spec.worker: ${WORKER_REQUESTS.message}`);
  if (autoscaling && (autoscaling.minReplicas ?? 1) > autoscaling.maxReplicas)
    faults.push(`spec.autoscaling: ${AUTOSCALING_RANGE.message}`);
  if (autoscaling && worker.adaptive) faults.push(`spec: ${ONE_SCALER.message}`);
  if (keytab && !keytab.contents === !keytab.secretRef)
    faults.push(`spec.kerberosKeytab: ${ONE_KEYTAB.message}`);
  return faults;
}

/** As a selector, no labels would mean every pod. */
function orDefault(labels: Labels): Labels {
  return Object.keys(labels).length > 0 ? labels : DEFAULT_CLIENT_LABELS;
}
