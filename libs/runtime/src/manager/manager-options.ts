import { join } from 'node:path';
import { isDnsLabel, isDnsSubdomain, isLabelKey, isLabelValue, messageOf } from '@tutti/kube';
import * as z from 'zod';
import { type ControllerDescriptor, isClusterScoped, type Permission } from '../controller/descriptor.ts';
import { type EffectiveController, withFeatures } from '../controller/features.ts';
import type { Setting } from '../controller/settings.ts';
import { OptionsError } from '../errors.ts';
import type { BindAddress } from '../observability/http-server.ts';
import type { Logger } from '../observability/logging.ts';
import type { RuntimeOptions } from '../options.ts';
import { DEFAULT_HINTS, type Hints } from './hints.ts';

/** `MANAGER_DEFAULTS` has the value of each option that is left out. */
export interface ManagerOptions {
  controllers: readonly ControllerDescriptor[];
  /** By controller and feature: `{ dask: { dominoApi: false } }`. */
  features?: Readonly<Record<string, Readonly<Record<string, boolean>>>>;
  /** By controller and setting, as text: `{ runtimetaskgroup: { agentNamespace: 'agents' } }`. */
  settings?: Readonly<Record<string, Readonly<Record<string, string>>>>;
  /** The namespaces to watch; all when empty. */
  namespaces?: readonly string[];
  /** A path. When absent: `KUBECONFIG`, then the pod's service account, then `~/.kube/config`. */
  kubeconfig?: string;
  /** Where the manager's own pods are. When absent: the pod's namespace, or the kubeconfig context's. */
  managerNamespace?: string;
  /** Labels that select the manager's own pods, which generated network policies admit. */
  managerLabels?: Readonly<Record<string, string>>;
  /** Elects one leader among several replicas. */
  leaderElect?: boolean;
  /** The Lease's namespace. When absent: the pod's, or the kubeconfig context's. */
  leaderElectionNamespace?: string;
  /** The Lease's name. */
  leaderElectionId?: string;
  /** How long a standby waits for a silent leader. */
  leaderElectionLeaseDurationMs?: number;
  /** How long a leader goes on without a renewal before it stops. */
  leaderElectionRenewDeadlineMs?: number;
  /** The time between renewals, and between tries to acquire. */
  leaderElectionRetryPeriodMs?: number;
  /** Where to serve `/metrics`; false turns it off. */
  metricsBindAddress?: BindAddress | false;
  /** Serves `/metrics` over TLS, and only to bearer tokens that the API server allows to `get` that URL. */
  metricsSecure?: boolean;
  /** The folder with the certificate and key for `metricsSecure`. When absent, a self-signed certificate is made. */
  metricsCertPath?: string;
  /** The certificate's file in that folder. */
  metricsCertName?: string;
  /** The key's file in that folder. */
  metricsCertKey?: string;
  /** Where to serve `/healthz` and `/readyz`; false turns them off. */
  healthProbeBindAddress?: BindAddress | false;
  /** Objects of one kind that are reconciled at once. */
  maxConcurrentReconciles?: number;
  reconcileTimeoutMs?: number;
  /** How long running reconciles get to finish at a stop. */
  gracefulShutdownTimeoutMs?: number;
  /** Requests a second to the API server; 0 leaves it to the server's priority and fairness. */
  kubeApiQps?: number;
  kubeApiBurst?: number;
  /** A pino logger; `createLogger()` when absent. */
  logger?: Logger;
  /** The program's version, for the first log line and the User-Agent header. */
  version?: string;
  hints?: Hints;
}

export const MANAGER_DEFAULTS = {
  managerLabels: { 'app.kubernetes.io/name': 'tutti' },
  leaderElect: false,
  leaderElectionId: 'tutti',
  leaderElectionLeaseDurationMs: 15_000,
  leaderElectionRenewDeadlineMs: 10_000,
  leaderElectionRetryPeriodMs: 2000,
  metricsBindAddress: { port: 8080 },
  metricsSecure: false,
  metricsCertName: 'tls.crt',
  metricsCertKey: 'tls.key',
  healthProbeBindAddress: { port: 8081 },
  maxConcurrentReconciles: 16,
  reconcileTimeoutMs: 120_000,
  gracefulShutdownTimeoutMs: 10_000,
  kubeApiQps: 0,
  kubeApiBurst: 100,
} as const satisfies Partial<ManagerOptions>;

/** Options that have been checked, with the defaults filled in and the features applied. */
export type CheckedOptions = ManagerOptions &
  Required<Pick<ManagerOptions, keyof typeof MANAGER_DEFAULTS | 'namespaces' | 'hints'>> & {
    enabled: EffectiveController[];
  };

/** client-go's allowance for the jitter on the retry period. */
const RETRY_JITTER = 1.2;
const MAX_DURATION_MS = 24 * 3_600_000;

/** An object with at least these fields. zod would hand back a copy, without the prototype and its methods. */
function objectLike<T>(shape: z.ZodRawShape, expected: string): z.ZodType<T> {
  return z.custom<T>((value) => z.object(shape).safeParse(value).success, `expected ${expected}`);
}

function optionsSchema(): z.ZodType<Omit<CheckedOptions, 'enabled'>> {
  const defaults = MANAGER_DEFAULTS;
  const list = z.array(z.unknown());
  const method = z.custom((value) => typeof value === 'function');
  const namespace = z.string().refine(isDnsLabel, 'not a valid namespace name');
  const duration = z.number().min(1).max(MAX_DURATION_MS);
  const count = z.int().min(1);
  const address = z.union(
    [
      z.literal(false),
      z.strictObject({ host: z.string().min(1).optional(), port: z.int().min(0).max(65535) }),
    ],
    'expected { port }, { host, port } or false',
  );
  const labels = z
    .record(z.string().refine(isLabelKey), z.string().refine(isLabelValue, 'not a valid label value'))
    .refine((value) => Object.keys(value).length > 0, 'with no label it would select every pod');
  const controller = objectLike<ControllerDescriptor>(
    { name: z.string().min(1), kinds: list, reconcilers: list, permissions: list },
    "a controller's descriptor, with name, kinds, reconcilers and permissions",
  );
  return z.strictObject({
    controllers: z.array(controller).min(1, 'it lists no controller'),
    features: z.record(z.string(), z.record(z.string(), z.boolean())).optional(),
    settings: z.record(z.string(), z.record(z.string(), z.string())).optional(),
    namespaces: z
      .array(namespace)
      .transform((names) => [...new Set(names)])
      .default([]),
    kubeconfig: z.string().optional(),
    managerNamespace: namespace.optional(),
    managerLabels: labels.default(defaults.managerLabels),
    leaderElect: z.boolean().default(defaults.leaderElect),
    leaderElectionNamespace: namespace.optional(),
    leaderElectionId: z
      .string()
      .refine(isDnsSubdomain, 'not a valid name')
      .default(defaults.leaderElectionId),
    leaderElectionLeaseDurationMs: duration.default(defaults.leaderElectionLeaseDurationMs),
    leaderElectionRenewDeadlineMs: duration.default(defaults.leaderElectionRenewDeadlineMs),
    leaderElectionRetryPeriodMs: duration.default(defaults.leaderElectionRetryPeriodMs),
    metricsBindAddress: address.default(defaults.metricsBindAddress),
    metricsSecure: z.boolean().default(defaults.metricsSecure),
    metricsCertPath: z.string().optional(),
    metricsCertName: z.string().default(defaults.metricsCertName),
    metricsCertKey: z.string().default(defaults.metricsCertKey),
    healthProbeBindAddress: address.default(defaults.healthProbeBindAddress),
    maxConcurrentReconciles: count.default(defaults.maxConcurrentReconciles),
    reconcileTimeoutMs: duration.default(defaults.reconcileTimeoutMs),
    gracefulShutdownTimeoutMs: duration.default(defaults.gracefulShutdownTimeoutMs),
    kubeApiQps: z.number().min(0).default(defaults.kubeApiQps),
    kubeApiBurst: count.default(defaults.kubeApiBurst),
    logger: objectLike<Logger>({ child: method, info: method }, 'a pino logger').optional(),
    version: z
      .string()
      .regex(/^[\w.+-]+$/, 'expected a version such as 1.2.3')
      .optional(),
    hints: objectLike<Hints>(
      { option: method, feature: method, installCrds: method, grantPermissions: z.string() },
      'option, feature, installCrds and grantPermissions',
    ).default(DEFAULT_HINTS),
  });
}

/** Throws an `OptionsError` that names the option. */
export function checkOptions(given: ManagerOptions): CheckedOptions {
  const { data: options, error } = optionsSchema().safeParse(given);
  if (error) {
    const faults = error.issues.map(({ path, message }) => [z.core.toDotPath(path), message].filter(Boolean));
    throw new OptionsError(`invalid options: ${faults.map((fault) => fault.join(': ')).join('; ')}`);
  }
  const checked = {
    ...options,
    enabled: options.controllers.map((one) => effectiveController(one, options)),
  };
  checkNames(checked);
  for (const controller of checked.enabled) checkController(controller, checked);
  if (checked.leaderElect) checkElectionTimes(checked);
  checkCertificate(checked);
  return checked;
}

export function secureMetricsOf(options: CheckedOptions): RuntimeOptions['secureMetrics'] {
  const { metricsCertPath: folder, metricsCertName, metricsCertKey } = options;
  if (!options.metricsSecure || !options.metricsBindAddress) return undefined;
  if (!folder) return {};
  return { certificate: { certFile: join(folder, metricsCertName), keyFile: join(folder, metricsCertKey) } };
}

/** The controller as it runs under these options. */
export function effectiveController(
  controller: ControllerDescriptor,
  { features, settings }: Pick<ManagerOptions, 'features' | 'settings'>,
): EffectiveController {
  const effective = withFeatures(
    controller,
    ({ name, enabledByDefault }) => features?.[controller.name]?.[name] ?? enabledByDefault,
  );
  const isNeeded = ({ unless }: Permission): boolean =>
    !unless?.is.some((choice) => choice === settingValue({ settings }, controller.name, unless.setting));
  return { ...effective, permissions: effective.permissions.filter(isNeeded) };
}

export function settingValue(
  { settings }: Pick<ManagerOptions, 'settings'>,
  controller: string,
  setting: Setting,
): unknown {
  try {
    return setting.parse(settings?.[controller]?.[setting.name] ?? setting.default);
  } catch (error) {
    throw new OptionsError(`invalid options: settings.${controller}.${setting.name}: ${messageOf(error)}`);
  }
}

/** A misspelt name would otherwise be ignored in silence. */
function checkNames(options: CheckedOptions): void {
  const { controllers, hints } = options;
  const names = controllers.map(({ name }) => name);
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice) throw new OptionsError(`${hints.option('controllers')} lists ${twice} twice`);
  for (const option of ['features', 'settings'] as const) {
    for (const [name, values] of Object.entries<object>(options[option] ?? {})) {
      const controller = controllers.find((one) => one.name === name);
      if (!controller)
        throw new OptionsError(`invalid options: ${option}.${name}: the controllers are ${names.join(', ')}`);
      const known = (controller[option] ?? []).map((part) => part.name);
      const unknown = Object.keys(values).find((key) => !known.includes(key));
      if (unknown === undefined) continue;
      const valid = known.length > 0 ? `its ${option} are ${known.join(', ')}` : `it has no ${option}`;
      throw new OptionsError(`invalid options: ${option}.${name}.${unknown}: ${valid}`);
    }
  }
}

function checkController(controller: EffectiveController, options: CheckedOptions): void {
  const { name, reconcilers, features = [], settings = [] } = controller;
  const { hints, namespaces } = options;
  for (const setting of settings) settingValue(options, name, setting);
  if (namespaces.length > 0 && isClusterScoped(controller))
    throw new OptionsError(
      `${name} cannot run with ${hints.option('namespaces')}: its kinds are cluster-scoped`,
    );
  if (reconcilers.length > 0) return;
  const switches = features
    .filter((feature) => feature.reconcilers?.length)
    .map((feature) => hints.feature(name, feature.name));
  const remedy = switches.length > 0 ? `switch on one of ${switches.join(', ')}` : 'give it a reconciler';
  throw new OptionsError(
    `${name} has nothing left to reconcile: ${remedy}, or leave ${name} out of ${hints.option('controllers')}`,
  );
}

/** Whoever names a certificate expects it to be served. */
function checkCertificate({ hints: { option }, ...options }: CheckedOptions): void {
  if (options.metricsCertPath && !options.metricsSecure)
    throw new OptionsError(`${option('metricsCertPath')} needs ${option('metricsSecure')}`);
  for (const name of ['metricsCertName', 'metricsCertKey'] as const) {
    if (options[name] === '') throw new OptionsError(`${option(name)} names no file`);
    if (options[name] !== MANAGER_DEFAULTS[name] && !options.metricsCertPath)
      throw new OptionsError(`${option(name)} needs ${option('metricsCertPath')}`);
  }
}

function checkElectionTimes({ hints: { option }, ...options }: CheckedOptions): void {
  const deadline = option('leaderElectionRenewDeadlineMs');
  if (options.leaderElectionLeaseDurationMs <= options.leaderElectionRenewDeadlineMs)
    throw new OptionsError(`${option('leaderElectionLeaseDurationMs')} must be longer than ${deadline}`);
  if (options.leaderElectionRenewDeadlineMs <= RETRY_JITTER * options.leaderElectionRetryPeriodMs) {
    throw new OptionsError(
      `${deadline} must be longer than ${RETRY_JITTER} times ${option('leaderElectionRetryPeriodMs')}`,
    );
  }
}
