import type { KubeClient } from '@tutti/kube';
import type { InjectionToken } from 'tsyringe';
import type { BindAddress } from './observability/http-server.ts';
import type { CertificateFiles } from './observability/tls-server.ts';

export interface ElectionOptions {
  namespace: string;
  name: string;
  identity: string;
  leaseDurationMs: number;
  renewDeadlineMs: number;
  retryPeriodMs: number;
}

export interface RuntimeOptions {
  /** Empty for all. */
  namespaces: readonly string[];
  maxConcurrentReconciles: number;
  reconcileTimeoutMs: number;
  /** How long running reconciles get to finish at shutdown. */
  drainTimeoutMs: number;
  /** Where the manager's own pods are, for network policies that must admit them. Absent if unknown. */
  self?: { namespace: string; labels: Record<string, string> };
  /** Each is off when absent. */
  election?: ElectionOptions;
  metricsAddress?: BindAddress;
  secureMetrics?: { certificate?: CertificateFiles };
  healthAddress?: BindAddress;
}

export const OPTIONS: InjectionToken<RuntimeOptions> = Symbol('RuntimeOptions');

/** The shared client. Reconcilers use `context.client` instead, which also carries their deadline. */
export const KUBE_CLIENT: InjectionToken<KubeClient> = Symbol('KubeClient');

/** Each watched namespace, or one undefined entry for the whole cluster. */
export function scopesOf({
  namespaces,
}: Pick<RuntimeOptions, 'namespaces'>): readonly (string | undefined)[] {
  return namespaces.length > 0 ? namespaces : [undefined];
}

/** Whether the object is cluster-scoped or in one of the namespaces, where none stands for all. */
export function isListed(namespaces: readonly string[], { namespace }: { namespace?: string }): boolean {
  return !namespace || namespaces.length === 0 || namespaces.includes(namespace);
}
