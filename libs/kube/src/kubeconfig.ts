import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { unescape } from 'node:querystring';
import type { Cluster, ClusterAccess, ExecConfig, User } from './cluster-access.ts';
import { ConfigError } from './errors.ts';
import { Section } from './kubeconfig-file.ts';
import { checkedProxyUrl, proxyFromEnvironment } from './proxy-rules.ts';

const SERVICE_ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
/** The cluster's extension that is meant for credential plug-ins. */
const EXEC_EXTENSION = 'client.authentication.k8s.io/exec';

/**
 * Looks at the given path, then `KUBECONFIG`, then the pod's service account, then the home folder. A cluster with no
 * `proxy-url` gets the proxy that the environment names for it. `context` takes the place of the current one.
 */
export function loadClusterAccess(
  path?: string,
  env: NodeJS.ProcessEnv = process.env,
  context?: string,
): ClusterAccess {
  const access = findAccess(path, env, context);
  const { cluster } = access;
  const proxyUrl = cluster.proxyUrl ?? proxyFromEnvironment(new URL(cluster.server), env);
  return { ...access, cluster: { ...cluster, proxyUrl } };
}

function findAccess(path: string | undefined, env: NodeJS.ProcessEnv, context?: string): ClusterAccess {
  if (path) return fromFiles([path], context);
  const listed = (env.KUBECONFIG ?? '').split(delimiter).filter(Boolean);
  if (listed.length > 0) {
    const present = listed.filter((file) => existsSync(file));
    return fromFiles(present.length > 0 ? present : listed, context);
  }
  if (env.KUBERNETES_SERVICE_HOST && !context) return fromServiceAccount(env);
  const inHome = join(env.HOME ?? homedir(), '.kube', 'config');
  if (existsSync(inHome)) return fromFiles([inHome], context);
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

/** As in kubectl, the first file to define a name wins. */
function fromFiles(paths: string[], chosen?: string): ClusterAccess {
  const source = `kubeconfig ${paths.join(delimiter)}`;
  const files = paths.map((path) => Section.read(path));
  const named = (kind: 'context' | 'cluster' | 'user', name: string): Section | undefined => {
    for (const file of files) {
      const entry = file.entry(kind, name);
      if (entry) return entry;
    }
    return undefined;
  };
  const missing = (kind: string, name: string): never => {
    throw new ConfigError(`${source} has no ${kind} named ${JSON.stringify(name)}`);
  };
  const current = [chosen, ...files.map((file) => file.text('current-context'))].find(Boolean);
  if (!current) throw new ConfigError(`${source} sets no current-context`);
  const context = named('context', current) ?? missing('context', current);
  const [clusterName, userName] = [context.text('cluster') ?? '', context.text('user') ?? ''];
  const cluster = named('cluster', clusterName) ?? missing('cluster', clusterName);
  const server = serverOf(cluster);
  // Like kubectl, we send a user's credentials over TLS alone. `kubectl proxy` adds its own.
  const isSecure = server.protocol === 'https:';
  const user = named('user', userName);
  if (!user && userName && isSecure) missing('user', userName);
  return {
    source,
    context: current,
    cluster: clusterOf(clusterName, server, cluster),
    user: {
      name: userName,
      ...(user && impersonationOf(user)),
      ...(user && isSecure && credentialsOf(user, cluster)),
      ...(server.username && { username: unescape(server.username), password: unescape(server.password) }),
    },
    namespace: context.text('namespace'),
  };
}

function serverOf(cluster: Section): URL {
  const given = cluster.text('server');
  if (!given) throw cluster.error('server', 'is not set');
  const url = URL.parse(given.includes('://') ? given : `http://${given}`);
  if (!url || !/^https?:$/.test(url.protocol)) throw cluster.error('server', 'is not an HTTP or HTTPS URL');
  return url;
}

function clusterOf(name: string, { origin, pathname }: URL, cluster: Section): Cluster {
  const proxyUrl = cluster.text('proxy-url');
  return {
    name,
    server: origin + pathname.replace(/\/+$/, ''),
    caFile: cluster.path('certificate-authority'),
    caData: cluster.text('certificate-authority-data'),
    skipTLSVerify: cluster.flag('insecure-skip-tls-verify'),
    tlsServerName: cluster.text('tls-server-name'),
    proxyUrl: proxyUrl && checkedProxyUrl(proxyUrl, `proxy-url in kubeconfig ${cluster.file}`),
  };
}

function impersonationOf(user: Section): Partial<User> {
  const impersonateUser = user.text('as');
  const impersonateUid = user.text('as-uid');
  const impersonateGroups = user.texts('as-groups');
  const extra = user.section('as-user-extra');
  const extras = extra ? Object.keys(extra.fields).map((key) => [key, extra.texts(key)] as const) : [];
  if (impersonateUser)
    return {
      impersonateUser,
      impersonateUid,
      impersonateGroups,
      impersonateExtra: Object.fromEntries(extras),
    };
  if (impersonateUid || impersonateGroups.length > 0 || extras.length > 0)
    throw user.error('as', 'must be set, since as-uid, as-groups or as-user-extra is');
  return {};
}

function credentialsOf(user: Section, cluster: Section): Partial<User> {
  const fixed = {
    certFile: user.path('client-certificate'),
    certData: user.text('client-certificate-data'),
    keyFile: user.path('client-key'),
    keyData: user.text('client-key-data'),
    token: user.text('token'),
    // The second is how Kubernetes' JavaScript client spells it.
    tokenFile: user.path('tokenFile') ?? user.path('token-file'),
    username: user.text('username'),
    password: user.text('password'),
  };
  const hasCertificate = Boolean(fixed.certFile ?? fixed.certData);
  if (hasCertificate && !fixed.keyFile && !fixed.keyData)
    throw user.error('client-key', 'or client-key-data must be set, since a client certificate is');
  if (fixed.username && (fixed.token ?? fixed.tokenFile))
    throw user.error('username', 'and a token are both set: remove one');
  const provider = user.section('auth-provider');
  if (provider && provider.text('name') !== 'oidc')
    throw provider.error('name', 'must be oidc. As in kubectl, other providers need an exec plug-in');
  const exec = user.section('exec');
  if (exec && provider) throw user.error('exec', 'and auth-provider are both set: remove one');
  // As in kubectl, any other credential keeps a plug-in from running.
  if (hasCertificate || fixed.token || fixed.tokenFile || fixed.username || !exec)
    return { ...fixed, oidcFile: provider && user.file };
  return { exec: execOf(exec, cluster) };
}

function execOf(exec: Section, cluster: Section): ExecConfig {
  const command = exec.text('command')?.includes('/') ? exec.path('command') : exec.text('command');
  if (!command) throw exec.error('command', 'is not set');
  const clusterInfo = (): Record<string, unknown> => ({
    'proxy-url': cluster.text('proxy-url'),
    'disable-compression': cluster.flag('disable-compression') || undefined,
    config:
      cluster.sections('extensions').find(({ fields }) => fields.name === EXEC_EXTENSION)?.fields.extension ??
      null,
  });
  return {
    command,
    args: exec.texts('args'),
    env: exec
      .sections('env')
      .map((each) => ({ name: each.text('name') ?? '', value: each.text('value') ?? '' })),
    apiVersion: exec.text('apiVersion'),
    installHint: exec.text('installHint'),
    interactiveMode: exec.text('interactiveMode'),
    clusterInfo: exec.flag('provideClusterInfo') ? clusterInfo() : undefined,
  };
}
