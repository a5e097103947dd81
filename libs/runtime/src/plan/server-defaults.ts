import { isDeepStrictEqual } from 'node:util';
import { type Fields, isFields } from '../children/last-applied.ts';
import { revisionOf } from '../children/revision.ts';
import { QUANTITY_FIELDS } from '../objects/compare.ts';

/** A Deployment's. That of a StatefulSet does not come back. */
const ROLLING_UPDATE = { maxSurge: '25%', maxUnavailable: '25%' };

/** By field name: what the API server fills in, in the built-in kinds that controllers write. */
const DEFAULTS = new Map<string, unknown>(
  Object.entries({
    // Pod templates.
    apiVersion: 'v1',
    defaultMode: 0o644,
    dnsPolicy: 'ClusterFirst',
    failureThreshold: 3,
    periodSeconds: 10,
    restartPolicy: 'Always',
    schedulerName: 'default-scheduler',
    scheme: 'HTTP',
    successThreshold: 1,
    terminationGracePeriodSeconds: 30,
    terminationMessagePath: '/dev/termination-log',
    terminationMessagePolicy: 'File',
    timeoutSeconds: 1,
    volumeMode: 'Filesystem',
    // Deployments, StatefulSets and autoscalers.
    minReplicas: 1,
    partition: 0,
    persistentVolumeClaimRetentionPolicy: { whenDeleted: 'Retain', whenScaled: 'Retain' },
    podManagementPolicy: 'OrderedReady',
    progressDeadlineSeconds: 600,
    replicas: 1,
    revisionHistoryLimit: 10,
    strategy: { type: 'RollingUpdate', rollingUpdate: ROLLING_UPDATE },
    // Services.
    internalTrafficPolicy: 'Cluster',
    sessionAffinity: 'None',
    type: 'ClusterIP',
  }),
);

/** An update that leaves one of these out keeps what was allocated. */
const ALLOCATED = new Set([
  'clusterIP',
  'clusterIPs',
  'ipFamilies',
  'ipFamilyPolicy',
  'nodePort',
  'healthCheckNodePort',
]);

/** These are left out when they are false or 0. `revisionOf` knows those of a pod. */
const OMITTED_IF_ZERO = new Set(['paused', 'minReadySeconds', 'publishNotReadyAddresses']);

/**
 * What the API server would store for `next`, in so far as it equals `previous`. A write may drop a default, leave a
 * list empty or respell a quantity, and none of that changes the stored object.
 */
export function asStored(next: unknown, previous: unknown, name = '', isQuantity = false): unknown {
  if (OMITTED_IF_ZERO.has(name) && !next) return undefined;
  const digestOf = (value: unknown): string => revisionOf({ [isQuantity ? 'limits' : name]: value });
  if (isDeepStrictEqual(next, previous) || digestOf(next) === digestOf(previous)) return previous;
  if (Array.isArray(next) && Array.isArray(previous))
    return next.map((item: unknown, index) => asStored(item, counterpartOf(item, index, previous)) ?? item);
  if (!isFields(next) || !isFields(previous)) return next;
  // Their keys are the user's, and may look like anything.
  if (/^(labels|annotations|matchLabels|nodeSelector|selector|data|binaryData)$/.test(name)) return next;
  const entries = [...new Set([...Object.keys(next), ...Object.keys(previous)])].map((field) => [
    field,
    next[field] === undefined && comesBack(field, previous[field], next)
      ? previous[field]
      : asStored(next[field], previous[field], field, isQuantity || QUANTITY_FIELDS.has(field)),
  ]);
  // The API server copies it into its deprecated alias.
  if (next.serviceAccountName) entries.push(['serviceAccount', next.serviceAccountName]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

function counterpartOf(item: unknown, index: number, previous: readonly unknown[]): unknown {
  if (!isFields(item) || item.name === undefined) return previous[index];
  return previous.find(
    (other) => isFields(other) && other.name === item.name && other.mountPath === item.mountPath,
  );
}

function comesBack(field: string, value: unknown, parent: Fields): boolean {
  switch (field) {
    case 'imagePullPolicy':
      return value === (/:(?!latest$)[\w.-]+$/.test(String(parent.image)) ? 'IfNotPresent' : 'Always');
    case 'targetPort':
      return value === parent.port;
    case 'rollingUpdate':
      return parent.type === 'RollingUpdate' && isDeepStrictEqual(value, ROLLING_UPDATE);
    case 'policyTypes':
      return isDeepStrictEqual(value, parent.egress ? ['Ingress', 'Egress'] : ['Ingress']);
    case 'externalTrafficPolicy':
      return value === 'Cluster' && parent.type !== 'ClusterIP';
    case 'allocateLoadBalancerNodePorts':
      return value === true && parent.type === 'LoadBalancer';
    default:
      return ALLOCATED.has(field) || isDeepStrictEqual(DEFAULTS.get(field), value);
  }
}
