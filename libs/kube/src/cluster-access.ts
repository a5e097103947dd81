import { readFile } from 'node:fs/promises';

/** The one cluster and user that a kubeconfig selects. Fields that end in `Data` are in base64. */
export interface ClusterAccess {
  /** Where it came from, for messages. */
  source: string;
  /** The kubeconfig's context. Absent for a pod's service account. */
  context?: string;
  cluster: Cluster;
  user: User;
  namespace?: string;
}

export interface Cluster {
  name: string;
  server: string;
  caFile?: string;
  caData?: string;
  skipTLSVerify?: boolean;
  tlsServerName?: string;
  proxyUrl?: string;
}

export interface User {
  name: string;
  certFile?: string;
  certData?: string;
  keyFile?: string;
  keyData?: string;
  token?: string;
  /** Wins over `token` while it can be read. */
  tokenFile?: string;
  username?: string;
  password?: string;
  exec?: ExecConfig;
  /** The kubeconfig in which this user has the `oidc` auth-provider. */
  oidcFile?: string;
  impersonateUser?: string;
  impersonateUid?: string;
  impersonateGroups?: string[];
  impersonateExtra?: Record<string, string[]>;
}

export interface ExecConfig {
  command: string;
  args?: string[];
  env?: { name: string; value: string }[];
  apiVersion?: string;
  installHint?: string;
  interactiveMode?: string;
  /** With `provideClusterInfo`, what the plug-in is told besides the cluster's address and certificate. */
  clusterInfo?: Record<string, unknown>;
}

/** A certificate or key, which a kubeconfig may name or hold. */
export async function fileOrData(file?: string, data?: string): Promise<Buffer | undefined> {
  if (file) return readFile(file);
  return data ? Buffer.from(data, 'base64') : undefined;
}
