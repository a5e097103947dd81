import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { type Cluster, type Context, KubeConfig, type User } from '@kubernetes/client-node';
import { parse } from 'yaml';
import { ConfigError, messageOf } from './errors.ts';

const SERVICE_ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';

/** The one cluster and user that a kubeconfig selects. */
export interface ClusterAccess {
  /** Where it came from, for messages. */
  source: string;
  cluster: Cluster;
  user: User & { tokenFile?: string };
  namespace?: string;
}

interface ConfigFile {
  currentContext: string | undefined;
  contexts: Context[];
  clusters: Cluster[];
  users: ClusterAccess['user'][];
}

/** Looks at the given path, then `KUBECONFIG`, then the pod's service account, then the home folder. */
export function loadClusterAccess(path?: string, env: NodeJS.ProcessEnv = process.env): ClusterAccess {
  if (path) return fromFiles([path]);
  const listed = (env.KUBECONFIG ?? '').split(delimiter).filter(Boolean);
  if (listed.length > 0) {
    const present = listed.filter((file) => existsSync(file));
    return fromFiles(present.length > 0 ? present : listed);
  }
  if (env.KUBERNETES_SERVICE_HOST) return fromServiceAccount(env);
  const inHome = join(env.HOME ?? homedir(), '.kube', 'config');
  if (existsSync(inHome)) return fromFiles([inHome]);
  throw new ConfigError(
    `no kubeconfig found: give its path, set KUBECONFIG, create ${inHome}, or run inside a pod`,
  );
}

function fromServiceAccount(env: NodeJS.ProcessEnv): ClusterAccess {
  const { KUBERNETES_SERVICE_HOST: host = '', KUBERNETES_SERVICE_PORT: port = '443' } = env;
  const namespaceFile = join(SERVICE_ACCOUNT_FOLDER, 'namespace');
  return {
    source: "the pod's service account",
    cluster: {
      name: 'in-cluster',
      server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
      caFile: join(SERVICE_ACCOUNT_FOLDER, 'ca.crt'),
      skipTLSVerify: false,
    },
    user: { name: 'in-cluster', tokenFile: join(SERVICE_ACCOUNT_FOLDER, 'token') },
    namespace: existsSync(namespaceFile) ? readFileSync(namespaceFile, 'utf8').trim() : undefined,
  };
}

function fromFiles(paths: string[]): ClusterAccess {
  return select(`kubeconfig ${paths.join(delimiter)}`, paths.map(readConfigFile));
}

/** As in kubectl, the first file to define a name wins. */
function select(source: string, files: ConfigFile[]): ClusterAccess {
  const named = <T extends { name: string }>(what: string, entries: T[], name: string): T => {
    const entry = entries.find((candidate) => candidate.name === name);
    if (!entry) throw new ConfigError(`${source} has no ${what} named ${JSON.stringify(name)}`);
    return entry;
  };
  const current = files.find((file) => file.currentContext)?.currentContext;
  if (!current) throw new ConfigError(`${source} sets no current-context`);
  const context = named(
    'context',
    files.flatMap((file) => file.contexts),
    current,
  );
  const cluster = named(
    'cluster',
    files.flatMap((file) => file.clusters),
    context.cluster,
  );
  const user = context.user
    ? named(
        'user',
        files.flatMap((file) => file.users),
        context.user,
      )
    : { name: '' };
  if (!/^https?:\/\//.test(cluster.server) || !URL.canParse(cluster.server)) {
    throw new ConfigError(`${source}: server ${JSON.stringify(cluster.server)} is not an HTTP or HTTPS URL`);
  }
  return { source, cluster, user, namespace: context.namespace };
}

function readConfigFile(path: string): ConfigFile {
  try {
    const text = readFileSync(path, 'utf8');
    const raw: unknown = parse(text, { logLevel: 'error' });
    if (raw === null) return { currentContext: undefined, contexts: [], clusters: [], users: [] };
    if (typeof raw !== 'object' || Array.isArray(raw)) throw new Error('it is not a YAML mapping');
    const config = new KubeConfig();
    config.loadFromString(text);
    config.makePathsAbsolute(dirname(resolve(path)));
    const { currentContext, contexts, clusters, users } = config;
    return { currentContext, contexts, clusters, users: users.map((user) => completeUser(user, raw, path)) };
  } catch (error) {
    // Only the first line: a parser goes on to quote the file, which may hold a token.
    const [cause = ''] = messageOf(error).split('\n');
    throw new ConfigError(`cannot read kubeconfig ${path}: ${cause.replace(/:$/, '')}`);
  }
}

interface RawUsers {
  users?: { name?: string; user?: { tokenFile?: string; exec?: { command?: string } } }[];
}

/** client-node ignores `tokenFile`, and does not resolve a plug-in's path against the file's folder. */
function completeUser(user: User, raw: RawUsers, path: string): ClusterAccess['user'] {
  const { tokenFile, exec } = raw.users?.find((entry) => entry.name === user.name)?.user ?? {};
  return {
    ...user,
    ...(tokenFile && { tokenFile: resolve(dirname(path), tokenFile) }),
    ...(exec?.command?.includes('/') && { exec: { ...exec, command: resolve(dirname(path), exec.command) } }),
  };
}
