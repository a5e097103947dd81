import { COMMAND_NAMES, DEFAULT_ALLOWED_COMMANDS, DEFAULT_PATCHES_DIRECTORY } from '@tutti/agent';
import { type ControllerDescriptor, isClusterScoped, withFeatures } from '@tutti/runtime';
import { chartChoicesOf } from './choices.ts';
import { switchPathOf } from './switches.ts';
import { closed, group, type JsonSchema, value, type ValueTree } from './value-tree.ts';

const flag = { type: 'boolean' };
const string = { type: 'string' };
const object = { type: 'object' };
// `--set` makes a number of 123, which the templates turn back. A fraction is refused: 1.10 has lost its zero.
const name = { type: ['string', 'integer'] };
const text = { type: ['string', 'integer', 'boolean'] };
const textMap = { type: 'object', additionalProperties: { type: [...text.type, 'null'] } };
const quantities = { type: ['object', 'null'], additionalProperties: { type: ['string', 'number', 'null'] } };
const duration = { type: 'string', pattern: '^(\\d+(ms|[smhdwy]))*$' };
const namespace = { ...name, pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', minimum: 0 };

function listOf(items: JsonSchema): JsonSchema {
  return { type: 'array', items };
}

const resources = { ...closed({ requests: quantities, limits: quantities }), type: ['object', 'null'] };
const variables = listOf(closed({ name: string, value: text, valueFrom: object }, ['name']));
// The kubelet would expand $(NAME) in an argument.
const absolutePath = { ...string, pattern: '^/[^$\\x00-\\x1f]*$' };

const AGENT: ValueTree = {
  enabled: value(
    flag,
    false,
    "Runs tasks' commands as root on their nodes. It needs `controllers.runtimetaskgroup.enabled`.",
  ),
  namespace: value(
    namespace,
    'tutti-agent',
    "The namespace of the agent's pods. Run nothing else in it: the chart creates it at the " +
      'privileged Pod Security level. The chart never deletes it.',
  ),
  createNamespace: value(
    { type: ['boolean', 'null'] },
    null,
    'Whether the chart creates `agent.namespace`. When null, it does so if the namespace is missing. ' +
      '`helm template` and Argo CD cannot look that up, so set a value for them. With them, true also ' +
      'relabels a namespace that already exists.',
  ),
  allowedCommands: value(
    { ...listOf({ enum: COMMAND_NAMES }), minItems: 1 },
    DEFAULT_ALLOWED_COMMANDS,
    `The commands that tasks may use. The others are ${COMMAND_NAMES.filter((command) => !DEFAULT_ALLOWED_COMMANDS.includes(command)).join(', ')}.`,
  ),
  mirror: value(
    { ...string, pattern: '^(https?://[^\\s/@?#]+(/[^\\s?#]*)?)?$' },
    '',
    'The URL that binaries come from, with no credentials or query. When empty, the default of `--agent-mirror`.',
  ),
  hostRoot: value(
    absolutePath,
    '/',
    "The folder on a node that the agent treats as the node's root file system.",
  ),
  criSocket: value(
    absolutePath,
    '/run/containerd/containerd.sock',
    "The container runtime's socket, as a path under `agent.hostRoot`.",
  ),
  patchesDirectory: {
    ...value(
      absolutePath,
      DEFAULT_PATCHES_DIRECTORY,
      "The folder with kubeadm's patches, as a path under `agent.hostRoot`. A node need not have it.",
    ),
    optional: true,
  },
  resources: value(
    resources,
    { requests: { cpu: '10m', memory: '64Mi' } },
    "The agent's requests and limits. kubeadm runs in the same container, so a memory limit that is " +
      'too low can kill it halfway.',
  ),
  extraEnv: value(variables, [], 'More variables for the agent, written as in a container.'),
};

const POD: ValueTree = {
  resources: value(
    resources,
    { requests: { cpu: '50m', memory: '128Mi' }, limits: { memory: '512Mi' } },
    "The manager's resources. Node's heap is limited to three quarters of the memory limit, if there is one.",
  ),
  logLevel: value(
    { enum: ['debug', 'info', 'warn', 'error'] },
    'info',
    'One of debug, info, warn and error.',
  ),
  extraArgs: value(listOf(name), [], 'More flags for the manager.'),
  extraEnv: value(
    variables,
    [],
    'More variables, written as in a container. `NODE_OPTIONS` replaces the heap limit.',
  ),
  nodeSelector: value(textMap, {}, 'As in a pod.'),
  tolerations: value(
    listOf(
      closed({
        key: string,
        operator: string,
        value: string,
        effect: string,
        tolerationSeconds: { type: 'integer' },
      }),
    ),
    [],
    'As in a pod.',
  ),
  affinity: value(
    closed({ nodeAffinity: object, podAffinity: object, podAntiAffinity: object }),
    {},
    'As in a pod.',
  ),
  topologySpreadConstraints: value(
    listOf(object),
    [],
    'As in a pod. When empty, the replicas prefer different nodes.',
  ),
  priorityClassName: value(string, '', 'As in a pod.'),
  podDisruptionBudget: group({ enabled: value(flag, true, 'Lets a drain evict one replica at a time.') }),
  commonLabels: value(textMap, {}, "Labels for every object and pod. The chart's own labels win."),
  commonAnnotations: value(textMap, {}, 'Annotations for every object and pod.'),
  podLabels: value(textMap, {}, "Labels for the manager's pods. The chart's own labels win."),
  podAnnotations: value(textMap, {}, "Annotations for the manager's pods."),
  serviceAccount: group({
    annotations: value(textMap, {}, "Annotations for the manager's service account."),
  }),
};

const DASK_METRICS: ValueTree = {
  scrapeAnnotations: value(
    flag,
    false,
    "Has the manager put the `prometheus.io/*` annotations on Dask's schedulers and workers. Their image needs `prometheus_client`.",
  ),
  podMonitor: group({
    enabled: value(
      flag,
      false,
      "Creates a PodMonitor for the schedulers and workers of each enabled Dask API. It needs the Prometheus Operator's CRDs, and their image needs `prometheus_client`.",
    ),
    roles: value(
      { ...listOf({ enum: ['scheduler', 'worker'] }), minItems: 1 },
      ['scheduler', 'worker'],
      'Which Dask pods to scrape.',
    ),
    namespace: value(
      { ...namespace, pattern: `^$|${namespace.pattern}` },
      '',
      "Where the PodMonitors go. The release's namespace when empty.",
    ),
    labels: value(textMap, {}, 'The labels by which your Prometheus selects PodMonitors.'),
    interval: value(duration, '', "The time between scrapes, such as 30s. Prometheus's own when empty."),
    scrapeTimeout: value(duration, '', "The deadline of a scrape. Prometheus's own when empty."),
    podTargetLabels: value(listOf({ ...string, minLength: 1 }), [], 'Labels of a pod to copy to its series.'),
    relabelings: value(listOf(object), [], "As in a PodMonitor. They run after the chart's own."),
    metricRelabelings: value(listOf(object), [], 'As in a PodMonitor.'),
  }),
};

const SECURE_METRICS: ValueTree = {
  enabled: value(
    flag,
    false,
    'Serves /metrics over TLS, and only to tokens that may `get` the non-resource URL `/metrics`.',
  ),
  readers: value(
    listOf(closed({ namespace, name: { ...name, minLength: 1 } }, ['namespace', 'name'])),
    [],
    "Service accounts that get that right, such as your Prometheus's. Each has a `namespace` and a `name`.",
  ),
  certificateSecret: value(
    name,
    '',
    "A Secret in the release's namespace with `tls.crt` and `tls.key`. When empty, each pod makes a self-signed certificate, which scrapers cannot verify.",
  ),
  caKey: value(
    string,
    'ca.crt',
    "The key in that Secret with the CA that the ServiceMonitor and `helm test` trust. When empty, they trust their system's CAs.",
  ),
  serverName: value(
    string,
    '',
    'The DNS name that they expect in the certificate. When empty, `<metrics Service>.<namespace>.svc`.',
  ),
};

const METRICS: ValueTree = {
  secure: group(SECURE_METRICS),
  scrapeAnnotations: value(flag, false, "Puts the `prometheus.io/*` annotations on the manager's pods."),
  serviceMonitor: group({
    enabled: value(flag, false, "Creates a ServiceMonitor. It needs the Prometheus Operator's CRDs."),
    labels: value(
      textMap,
      {},
      'The labels by which your Prometheus selects ServiceMonitors. For kube-prometheus-stack, ' +
        '`release: <its release>`.',
    ),
    interval: value(duration, '', "The time between scrapes, such as 30s. Prometheus's own when empty."),
    scrapeTimeout: value(duration, '', "The deadline of a scrape. Prometheus's own when empty."),
    tokenSecret: value(
      name,
      '',
      "With `metrics.secure`: a Secret in the release's namespace whose key `token` Prometheus sends. When empty, Prometheus sends its own service account's token.",
    ),
    relabelings: value(
      listOf(object),
      [],
      'As in a ServiceMonitor. The alerts rely on `job` and `namespace`.',
    ),
    metricRelabelings: value(listOf(object), [], 'As in a ServiceMonitor.'),
  }),
  prometheusRule: group({
    enabled: value(
      flag,
      false,
      "Creates a PrometheusRule with this release's alerts. It needs the same CRDs.",
    ),
    labels: value(textMap, {}, 'The labels by which your Prometheus selects rules.'),
    selector: value(
      textMap,
      {},
      "The labels of this release's series. When empty, the job and namespace that the ServiceMonitor gives.",
    ),
  }),
  dashboard: group({
    enabled: value(flag, false, 'Creates a ConfigMap with the Grafana dashboard.'),
    labels: value(
      textMap,
      { grafana_dashboard: '1' },
      "The labels by which Grafana's sidecar finds dashboards.",
    ),
    annotations: value(textMap, {}, "Annotations for the ConfigMap, such as the sidecar's folder."),
  }),
  dask: group(DASK_METRICS),
};

const NETWORK_POLICY: ValueTree = {
  enabled: value(
    flag,
    false,
    'Limits the manager to DNS, the API server and pods in the managed namespaces, and admits only scrapes.',
  ),
  metricsFrom: value(
    listOf(closed({ namespaceSelector: object, podSelector: object, ipBlock: object })),
    [{ namespaceSelector: {} }],
    'Who may scrape, as peers of a NetworkPolicy: by default, any pod. `helm test` always may.',
  ),
  // A rule without ports would allow them all.
  apiServerPorts: value(
    { ...listOf({ type: 'integer', minimum: 1, maximum: 65535 }), minItems: 1 },
    [443, 6443, 8443],
    'The ports of the Service `default/kubernetes` and of its endpoints.',
  ),
  apiServerCidrs: value(listOf(string), [], "The API server's addresses, as CIDRs. Any address when empty."),
  extraEgress: value(
    listOf(closed({ to: listOf(object), ports: listOf(object) })),
    [],
    'More egress rules, such as for a proxy or for workloads on the host network.',
  ),
};

function sentence(text: string): string {
  return text.replace(/\.?$/, '.');
}

function switchOf(controller: ControllerDescriptor): ValueTree {
  const optIn = isClusterScoped(withFeatures(controller));
  const caveat = optIn ? ' It is off by default, because it acts on the whole cluster.' : '';
  const tree: ValueTree = { enabled: value(flag, !optIn, sentence(controller.description) + caveat) };
  for (const { name, enabledByDefault, description } of controller.features ?? []) {
    if (!switchPathOf(controller.name, name).startsWith('controllers.')) continue;
    if (name in tree) throw new Error(`controllers.${controller.name}.${name} is taken: rename the feature`);
    tree[name] = value(flag, enabledByDefault, sentence(description));
  }
  for (const { key, choices, default: fallback, description } of chartChoicesOf(controller)) {
    if (key in tree) throw new Error(`controllers.${controller.name}.${key} is taken: rename the setting`);
    // Helm reads an unquoted `off` as false.
    const schema = { enum: choices.includes('off') ? [...choices, false] : choices };
    tree[key] = { ...value(schema, fallback, sentence(description)), optional: true };
  }
  return tree;
}

export function chartValues(controllers: readonly ControllerDescriptor[]): ValueTree {
  return {
    controllers: group(Object.fromEntries(controllers.map((one) => [one.name, group(switchOf(one))]))),
    agent: group(AGENT),
    gangPolicy: group({
      jobs: value(
        flag,
        true,
        'Installs admission policies that keep a Job with the label tutti.operator/gang from starting ' +
          'pods before Tutti has made it a gang.',
      ),
      namespaces: value(
        listOf(namespace),
        [],
        'The namespaces in which a MutatingAdmissionPolicy adds the scheduling gate tutti.operator/gang ' +
          'to each new pod that has a PodGroup label. The cluster must serve such policies.',
      ),
    }),
    namespaces: value(listOf(namespace), [], 'The namespaces to manage, which must exist. All when empty.'),
    crds: group({
      install: value(flag, true, 'Whether the release installs and upgrades the CRDs. It never deletes one.'),
    }),
    rbac: group({
      aggregateRoles: value(
        flag,
        true,
        'Adds the namespaced kinds to the built-in view, edit and admin roles.',
      ),
      checkAuthors: value(
        flag,
        true,
        'Installs a ValidatingAdmissionPolicy that refuses an object if its author may not create the ' +
          'pods, Services and other objects that Tutti would create for it.',
      ),
    }),
    image: group({
      repository: value(
        { ...string, minLength: 1 },
        'localhost/tutti',
        'Tutti is on no public registry: build the image, push it, and name it here.',
      ),
      tag: value(name, '', "The chart's appVersion when empty. To pin a digest, write `TAG@sha256:DIGEST`."),
      pullPolicy: value({ enum: ['Always', 'IfNotPresent', 'Never'] }, 'IfNotPresent', 'As in a container.'),
    }),
    placeholderImage: {
      ...value(
        { ...string, pattern: '^\\S+$' },
        'registry.k8s.io/pause:3.10',
        'The image of the placeholder pods, which ask a node autoscaler for the nodes that a gang lacks. ' +
          'It should only sleep.',
      ),
      optional: true,
    },
    imagePullSecrets: value(listOf(closed({ name }, ['name'])), [], 'As in a pod: a list of `name: SECRET`.'),
    replicas: value(
      { type: 'integer', minimum: 0 },
      2,
      'The number of manager pods. One leads, and the others stand by.',
    ),
    ...POD,
    metrics: group(METRICS),
    networkPolicy: group(NETWORK_POLICY),
    global: value(object, undefined, 'Ignored. Helm passes it to a subchart.'),
    enabled: value(flag, undefined, "Ignored. For a parent chart's `condition`."),
  };
}
