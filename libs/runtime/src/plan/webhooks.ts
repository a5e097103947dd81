import { compileSelector, type KubeObject, type Resource, Services } from '@tutti/kube';
import type { ClusterReader } from './cluster-reader.ts';
import type { FoundOperator } from './old-operators.ts';
import type { OldWebhook } from './report.ts';

interface Rule {
  apiGroups?: string[];
  operations?: string[];
  resources?: string[];
}

interface Webhook {
  clientConfig: { service?: { namespace: string; name: string } };
  rules?: Rule[];
}

export type WebhookConfiguration = KubeObject & { webhooks?: Webhook[] };

const MUTATING = 'MutatingWebhookConfiguration';

const KINDS = [MUTATING, 'ValidatingWebhookConfiguration'].map((kind): Resource<WebhookConfiguration> => ({
  ...{ group: 'admissionregistration.k8s.io', version: 'v1', namespaced: false },
  ...{ kind, plural: `${kind.toLowerCase()}s` },
}));

export async function listWebhooks(reader: ClusterReader): Promise<WebhookConfiguration[]> {
  return (await Promise.all(KINDS.map((kind) => reader.list(kind)))).flat();
}

/** The configurations that belong to one of these operators, or that intercept nothing but its kinds. */
export async function findOldWebhooks(
  reader: ClusterReader,
  configurations: readonly WebhookConfiguration[],
  operators: readonly FoundOperator[],
): Promise<OldWebhook[]> {
  const found: OldWebhook[] = [];
  for (const { kind, metadata, webhooks = [] } of configurations) {
    for (const operator of operators) {
      const groups = new Set(operator.predecessor.kinds.map(({ group }) => group));
      const intercepted = webhooks.flatMap(({ rules = [] }) =>
        rules.flatMap(({ apiGroups = [] }) => apiGroups),
      );
      if (!intercepted.some((group) => groups.has(group))) continue;
      const targets = await Promise.all(webhooks.map((webhook) => targetOf(reader, webhook, operator)));
      const calls = targets.every((target) => target === targets[0]) ? (targets[0] ?? 'other') : 'other';
      // A policy engine may name these kinds among many, and must stay.
      if (calls === 'operator' || intercepted.every((group) => groups.has(group)))
        found.push({ kind, name: metadata.name, operator: operator.report.name, calls });
    }
  }
  return found;
}

/** The names of the configurations whose rules cover an update of this kind. Their selectors are not evaluated. */
export function mutatorsOf(
  configurations: readonly WebhookConfiguration[],
  { group, plural }: Resource,
): string[] {
  const has = (list: string[] | undefined, ...items: string[]): boolean =>
    list?.some((each) => ['*', ...items].includes(each)) ?? false;
  const covers = ({ apiGroups, operations, resources }: Rule): boolean =>
    has(apiGroups, group) && has(operations, 'UPDATE') && has(resources, plural, '*/*');
  return configurations
    .filter(
      ({ kind, webhooks = [] }) => kind === MUTATING && webhooks.some(({ rules }) => rules?.some(covers)),
    )
    .map(({ metadata }) => metadata.name);
}

async function targetOf(
  reader: ClusterReader,
  { clientConfig: { service: key } }: Webhook,
  { deployments }: FoundOperator,
): Promise<OldWebhook['calls']> {
  if (!key) return 'other';
  const service = await reader.find(Services, key);
  if (!service) return 'missingService';
  const selector = compileSelector({ matchLabels: service.spec?.selector });
  const isOperator = deployments.some(
    ({ metadata, spec }) =>
      metadata.namespace === key.namespace && selector.matches(spec?.template.metadata?.labels),
  );
  return isOperator && !selector.isEmpty ? 'operator' : 'other';
}
