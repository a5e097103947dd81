import { messageOf } from '@tutti/kube';
import {
  type BindAddress,
  type ControllerDescriptor,
  DEFAULT_LOG_LEVEL,
  type Feature,
  LOG_FORMATS,
  LOG_LEVELS,
  type LogOptions,
  MANAGER_DEFAULTS as DEFAULTS,
  type ManagerOptions,
  type Setting,
} from '@tutti/runtime';
import { InvalidArgumentError, Option } from 'commander';
import {
  formatDuration,
  formatLabels,
  parseBindAddress,
  parseBoolean,
  parseCount,
  parseDurationMs,
  parseLabels,
  parseList,
  parseNamespace,
  parseNamespaces,
  parseObjectName,
  parseRate,
} from './flag-values.ts';

/** The parsed flags. Durations are in milliseconds. `featuresOf` and `settingsOf` read the controllers' own. */
export interface Flags {
  controllers: string[];
  kubeconfig?: string;
  namespaces?: string[];
  managerNamespace?: string;
  managerLabels: Record<string, string>;
  leaderElect: boolean;
  leaderElectionNamespace?: string;
  leaderElectionId: string;
  leaderElectionLeaseDuration: number;
  leaderElectionRenewDeadline: number;
  leaderElectionRetryPeriod: number;
  metricsBindAddress: BindAddress | false;
  metricsSecure: boolean;
  metricsCertPath?: string;
  metricsCertName: string;
  metricsCertKey: string;
  healthProbeBindAddress: BindAddress | false;
  logLevel: LogOptions['level'];
  logFormat?: LogOptions['format'];
  maxConcurrentReconciles: number;
  reconcileTimeout: number;
  gracefulShutdownTimeout: number;
  kubeApiQps: number;
  kubeApiBurst: number;
}

/** A flag with its `TUTTI_*` variable, and its default written as a user would write it. */
export function flag(
  usage: string,
  description: string,
  parse?: (text: string) => unknown,
  fallback?: string,
): Option {
  const option = new Option(usage, description);
  option.env(`TUTTI_${option.name().toUpperCase().replaceAll('-', '_')}`);
  if (parse) option.argParser(parse);
  return fallback === undefined ? option : option.default(parse ? parse(fallback) : fallback, fallback);
}

export interface ContextFlags {
  context?: string;
}

/** For the commands that people run by hand. */
export function contextOption(): Option {
  return new Option('--context <name>', "The kubeconfig's context to use. When absent: its current one");
}

function group(heading: string, options: Option[]): Option[] {
  return options.map((option) => option.helpGroup(heading));
}

function kebabCase(name: string): string {
  return name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
}

/** The flag behind one of the manager's options. A flag's duration carries its own unit. */
export function optionFlag(option: string): string {
  return `--${kebabCase(option.replace(/Ms$/, ''))}`;
}

export function featureFlag(controller: string, feature: string): string {
  return `--${controller}-${kebabCase(feature)}`;
}

export function settingFlag({ name }: Setting): string {
  return `--${kebabCase(name)}`;
}

function featureOption(controller: ControllerDescriptor, feature: Feature): Option {
  return flag(
    `${featureFlag(controller.name, feature.name)} [bool]`,
    feature.description.replace(/\.$/, ''),
    // A variable that was left empty must not switch a feature off.
    (text) => (text === '' ? feature.enabledByDefault : parseBoolean(text)),
    String(feature.enabledByDefault),
  ).preset('true');
}

/** A setting's flag, whose value is the parsed one. */
export function settingOption(setting: Setting): Option {
  const parse = (text: string): unknown => {
    try {
      return setting.parse(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  };
  return flag(
    `${settingFlag(setting)} <${setting.placeholder}>`,
    setting.description,
    parse,
    setting.default,
  );
}

/** The manager takes a setting as text. It is checked here too, so that a refusal names the flag. */
function settingTextOption(setting: Setting): Option {
  const parse = (text: string): string => {
    setting.parse(text);
    return text;
  };
  return settingOption({ ...setting, parse });
}

function valuesOf<Part extends { name: string }, Value>(
  flags: object,
  parts: readonly Part[] | undefined,
  optionOf: (part: Part) => Option,
): Record<string, Value> {
  const values = flags as Record<string, Value>;
  return Object.fromEntries(
    (parts ?? []).map((part) => [part.name, values[optionOf(part).attributeName()] as Value]),
  );
}

export function featuresOf(
  controllers: readonly ControllerDescriptor[],
  flags: Flags,
): ManagerOptions['features'] {
  return Object.fromEntries(
    controllers.map((one) => [
      one.name,
      valuesOf<Feature, boolean>(flags, one.features, (feature) => featureOption(one, feature)),
    ]),
  );
}

export function settingsOf(
  controllers: readonly ControllerDescriptor[],
  flags: Flags,
): ManagerOptions['settings'] {
  return Object.fromEntries(
    controllers.map(({ name, settings }) => [
      name,
      valuesOf<Setting, string>(flags, settings, settingTextOption),
    ]),
  );
}

export function managerFlags(known: readonly ControllerDescriptor[]): Option[] {
  return [
    ...group('What to manage:', [
      flag(
        '--controllers <list>',
        'Controllers to run, separated by commas. * means all, and -name leaves one out',
        parseList,
        '*',
      ),
      flag(
        '--namespaces <list>',
        'Namespaces to watch, separated by commas; all when absent. If you set it, the * of --controllers ' +
          'leaves out the controllers of cluster-scoped kinds',
        parseNamespaces,
      ),
      flag(
        '--kubeconfig <path>',
        "The kubeconfig to use. When absent: KUBECONFIG, then the pod's service account, then ~/.kube/config",
      ),
    ]),
    ...known.flatMap((controller) =>
      group(`Features of ${controller.name}:`, [
        ...(controller.features ?? []).map((feature) => featureOption(controller, feature)),
        ...(controller.settings ?? []).map(settingTextOption),
      ]),
    ),
    ...group('How the NetworkPolicies that Tutti creates let the manager in:', [
      flag(
        '--manager-namespace <name>',
        "The namespace of the manager's pods. When absent: the pod's, or the kubeconfig context's",
        parseNamespace,
      ),
      flag(
        '--manager-labels <list>',
        "Labels that select the manager's pods, as key=value, separated by commas",
        parseLabels,
        formatLabels(DEFAULTS.managerLabels),
      ),
    ]),
    ...group('Leader election:', [
      flag(
        '--leader-elect [bool]',
        'Elect one leader among several replicas',
        parseBoolean,
        String(DEFAULTS.leaderElect),
      ).preset('true'),
      flag(
        '--leader-election-namespace <name>',
        "The Lease's namespace. When absent: the pod's, or the kubeconfig context's",
        parseNamespace,
      ),
      flag('--leader-election-id <name>', "The Lease's name", parseObjectName, DEFAULTS.leaderElectionId),
      flag(
        '--leader-election-lease-duration <time>',
        "How long a standby waits after the leader's last renewal before it takes over",
        parseDurationMs,
        formatDuration(DEFAULTS.leaderElectionLeaseDurationMs),
      ),
      flag(
        '--leader-election-renew-deadline <time>',
        'How long a leader goes on without a renewal before it exits',
        parseDurationMs,
        formatDuration(DEFAULTS.leaderElectionRenewDeadlineMs),
      ),
      flag(
        '--leader-election-retry-period <time>',
        'The time between renewals, and between tries to acquire',
        parseDurationMs,
        formatDuration(DEFAULTS.leaderElectionRetryPeriodMs),
      ),
    ]),
    ...group('Metrics, probes and logs:', [
      flag(
        '--metrics-bind-address <address>',
        'Where to serve /metrics; 0 turns it off',
        parseBindAddress,
        `:${DEFAULTS.metricsBindAddress.port}`,
      ),
      flag(
        '--metrics-secure [bool]',
        'Serve /metrics over TLS, and only to bearer tokens that the API server allows to get that URL',
        parseBoolean,
        String(DEFAULTS.metricsSecure),
      ).preset('true'),
      flag(
        '--metrics-cert-path <folder>',
        'The folder with the certificate and key for --metrics-secure, which are reloaded when they change. When absent: a self-signed certificate',
      ),
      flag(
        '--metrics-cert-name <file>',
        "The certificate's file in that folder",
        undefined,
        DEFAULTS.metricsCertName,
      ),
      flag('--metrics-cert-key <file>', "The key's file in that folder", undefined, DEFAULTS.metricsCertKey),
      flag(
        '--health-probe-bind-address <address>',
        'Where to serve /healthz and /readyz; 0 turns them off',
        parseBindAddress,
        `:${DEFAULTS.healthProbeBindAddress.port}`,
      ),
      flag('--log-level <level>', 'The least severe level to log', undefined, DEFAULT_LOG_LEVEL).choices(
        LOG_LEVELS,
      ),
      flag('--log-format <format>', 'When absent: text on a terminal, otherwise json').choices(LOG_FORMATS),
    ]),
    ...group('Tuning:', [
      flag(
        '--max-concurrent-reconciles <count>',
        'How many objects of each kind are reconciled at once. So that no namespace starves, one that has ' +
          'less than its equal share may go over this limit, up to a total of four times the limit',
        parseCount,
        String(DEFAULTS.maxConcurrentReconciles),
      ),
      flag(
        '--reconcile-timeout <time>',
        'The deadline of one reconcile',
        parseDurationMs,
        formatDuration(DEFAULTS.reconcileTimeoutMs),
      ),
      flag(
        '--graceful-shutdown-timeout <time>',
        'How long running reconciles get to finish after SIGTERM',
        parseDurationMs,
        formatDuration(DEFAULTS.gracefulShutdownTimeoutMs),
      ),
      flag(
        '--kube-api-qps <rate>',
        "Requests a second to the API server; 0 leaves it to the server's priority and fairness",
        parseRate,
        String(DEFAULTS.kubeApiQps),
      ),
      flag(
        '--kube-api-burst <count>',
        'Requests that may exceed --kube-api-qps in a burst',
        parseCount,
        String(DEFAULTS.kubeApiBurst),
      ),
    ]),
  ];
}
