import { isDnsLabel, isDnsSubdomain } from '@tutti/kube';
import { stringify } from 'yaml';
import * as z from 'zod';
import { leasePermissions, permissionsOf, type PolicyRule, rulesByScope } from '../controller/permissions.ts';
import { OptionsError } from '../errors.ts';
import { crdOf } from '../kinds/crd.ts';
import { reviewPermissions } from '../observability/delegated-auth.ts';
import { checkOptions, type ManagerOptions, secureMetricsOf } from './manager-options.ts';

const RBAC_GROUP = 'rbac.authorization.k8s.io';

/** The CRDs of a manager with these options. Those of a feature that is off may belong to another operator. */
export function crdsOf(options: ManagerOptions): object[] {
  return checkOptions(options).enabled.flatMap(({ kinds }) => kinds.map((kind) => crdOf(kind)));
}

/** The ServiceAccount, and the roles and bindings that give it what a manager with these options needs. */
export function rbacOf(
  options: ManagerOptions,
  serviceAccount: { namespace: string; name: string },
): object[] {
  const checked = checkOptions(options);
  const { enabled, namespaces, leaderElect, leaderElectionNamespace, leaderElectionId } = checked;
  const { data } = z
    .object({ namespace: z.string().refine(isDnsLabel), name: z.string().refine(isDnsSubdomain) })
    .safeParse(serviceAccount);
  if (!data) throw new OptionsError('rbacOf needs a service account: a valid { namespace, name }');
  const { namespace: home, name: account } = data;

  const lease = { namespace: leaderElectionNamespace ?? home, name: leaderElectionId };
  const { cluster, watched, fixed } = rulesByScope([
    ...enabled.flatMap(permissionsOf),
    ...(leaderElect ? leasePermissions(lease) : []),
    ...(secureMetricsOf(checked) ? reviewPermissions() : []),
  ]);

  // Two accounts of one name in different namespaces must not share a role.
  const name = `${home}:${account}`;
  const grant = (rules: PolicyRule[], namespace?: string): object[] => {
    if (rules.length === 0) return [];
    const kind = namespace ? 'Role' : 'ClusterRole';
    const apiVersion = `${RBAC_GROUP}/v1`;
    const metadata = namespace ? { name, namespace } : { name };
    const subjects = [{ kind: 'ServiceAccount', name: account, namespace: home }];
    return [
      { apiVersion, kind, metadata, rules },
      {
        apiVersion,
        kind: `${kind}Binding`,
        metadata,
        roleRef: { apiGroup: RBAC_GROUP, kind, name },
        subjects,
      },
    ];
  };
  return [
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: account, namespace: home } },
    ...grant(namespaces.length > 0 ? cluster : [...cluster, ...watched]),
    ...[...new Set([...namespaces, ...fixed.keys()])].flatMap((namespace) =>
      grant([...(namespaces.includes(namespace) ? watched : []), ...(fixed.get(namespace) ?? [])], namespace),
    ),
  ];
}

/** One YAML document for each object, as `kubectl apply -f -` reads them. */
export function toYaml(objects: readonly object[]): string {
  // Kubernetes reads YAML 1.1, in which words such as `on` and `no` need quotes.
  const style = { schema: 'yaml-1.1', aliasDuplicateObjects: false, lineWidth: 0 };
  return objects.map((object) => `---\n${stringify(object, style)}`).join('');
}
